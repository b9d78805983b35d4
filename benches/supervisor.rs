//! Real work with the sandbox and undo, against none. See docs/performance.md.

mod driver;

use driver::{Place, Session, Wire, is_wanted, on_path, our_binary, sample_text, side_by_side};
use serde_json::json;

const FILES: usize = 10_000;
const FORBID_NAMESPACES: &str = r#"echo 0 > /proc/sys/user/max_user_namespaces; exec "$@""#;
/// Other sandboxes, which the server starts without a fence of its own.
const PEERS: [(&str, &str); 2] = [
    (
        "bwrap",
        "--unshare-all --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp --bind $PWD $PWD",
    ),
    (
        "nono",
        "run --silent --block-net --read /usr --allow $PWD --",
    ),
];

fn serve(place: &Place, mode: &str) -> Session {
    serve_by(place.command(our_binary()), mode)
}

fn serve_by(mut command: std::process::Command, mode: &str) -> Session {
    command.args(["--set", "limits.timeout='5m'"]);
    command
        .env("MCP_SHELL_ALLOW_CODE", "sh")
        .env("MCP_SHELL_SANDBOX", mode);
    Session::start(command, Wire::Pipes, true)
}

fn time(session: &mut Session, script: &str) -> f64 {
    session.time(&session.execute(json!({ "command": ["sh", "-c", script] })))
}

/// `prepare` runs before each sample, untimed and without a fence.
fn compare(title: &str, place: &Place, prepare: &str, script: &str) {
    let mut bare_host = place.command("unshare");
    bare_host
        .args(["-Ur", "sh", "-c", FORBID_NAMESPACES, "sh"])
        .arg(our_binary());
    let mut sessions = [
        serve(place, "off"),
        serve(place, "enforce"),
        serve_by(bare_host, "enforce"),
    ];
    let mut contenders: Vec<_> = (0..sessions.len())
        .map(|at| (at, script.to_owned()))
        .collect();
    contenders.extend(PEERS.iter().map_while(|(program, flags)| {
        let variables = r#"HOME="${PWD%/*}/home" TMPDIR="$PWD" NONO_NO_UPDATE_CHECK=1"#;
        let program = on_path(program)?;
        Some((
            0,
            format!("{variables} {} {flags} sh -c '{script}'", program.display()),
        ))
    }));
    let times = side_by_side(contenders.len(), 7, 1, |at| {
        let (session, script) = &contenders[at];
        time(&mut sessions[0], prepare);
        // All would otherwise be following the set-up's changes meanwhile.
        sessions
            .iter_mut()
            .for_each(|session| _ = time(session, "true"));
        time(&mut sessions[*session], script)
    });
    let ratios: Vec<_> = times[1..]
        .iter()
        .map(|each| format!("{:.2}", each / times[0]))
        .collect();
    println!("| {title} | {:.0} | {} |", times[0], ratios.join(" | "));
}

fn many_files() {
    let place = Place::new();
    let text = sample_text(4000);
    (0..FILES).for_each(|file| place.write(&format!("tree/{}/{file}.txt", file % 100), &text));
    time(&mut serve(&place, "off"), "tar cf tree.tar tree");
    compare(
        "`grep -r`, 10,000 files",
        &place,
        "true",
        "! grep -r absent tree",
    );
    compare(
        "`tar x`, the same",
        &place,
        "rm -rf tree",
        "tar xof tree.tar",
    );
    compare(
        "`rm -r`, the same",
        &place,
        "tar xof tree.tar",
        "rm -r tree",
    );
}

fn build() {
    let place = Place::new();
    for unit in 0..20 {
        let source = format!(
            "#include <stdio.h>\n#include <stdlib.h>\nint f{unit}(void) {{ return puts(\"a\"); }}"
        );
        place.write(&format!("{unit}.c"), source);
    }
    compare("`cc`, 20 small files", &place, "rm -f *.o", "cc -O2 -c *.c");
    compare(
        "the same, 8 at a time",
        &place,
        "rm -f *.o",
        "ls *.c | xargs -P8 -n1 cc -O2 -c",
    );
}

fn one_change() {
    let places = [100, 100_000].map(|count| {
        let place = Place::new();
        (0..count).for_each(|file| place.write(&format!("{}/{file}", file / 100), ""));
        place
    });
    let mut sessions = places.each_ref().map(|place| serve(place, "enforce"));
    let times = side_by_side(2, 15, 5, |at| time(&mut sessions[at], "echo line >> 0/0"));
    println!(
        "\nOne changed file among 100 files: {:.2} ms. Among 100,000: {:.2} ms.",
        times[0], times[1]
    );
}

/// Against `bash -c` alone, which is timed from its spawn to its end.
fn scripts() {
    const PROGRAMS: usize = 200;
    let place = Place::new();
    let mut command = place.command(our_binary());
    command.args(["--set", "presets=['explore','edit','git']"]);
    command.args(["--set", "commands={shell=true,unlisted='allow'}"]);
    let mut session = Session::start(command, Wire::Pipes, true);
    let lines = [
        "x=1".into(),
        format!("for n in {{1..{PROGRAMS}}}; do /bin/true; done"),
    ];
    let [empty, many] = lines.map(|line| {
        side_by_side(2, 15, 5, |at| match at {
            0 => place.run("/bin/bash", &["--norc", "-c", &line]),
            _ => session.time(&session.execute(json!({ "line": line }))),
        })
    });
    let each = (many[1] - many[0] - (empty[1] - empty[0])) * 1e3 / PROGRAMS as f64;
    println!(
        "\nA script: {:.2} ms, against {:.2} for bash. Each program: {each:.0} µs more.",
        empty[1], empty[0]
    );
}

fn main() {
    println!(
        "| | no fence, ms | shellfence | the same, without namespaces | bubblewrap | nono |\n|---|---|---|---|---|---|"
    );
    let sections: [(&str, fn()); 4] = [
        ("build", build),
        ("files", many_files),
        ("one", one_change),
        ("scripts", scripts),
    ];
    for (_, section) in sections.iter().filter(|(name, _)| is_wanted(name)) {
        section();
    }
}
