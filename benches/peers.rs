//! shellfence, with its sandbox and audit log on, beside its peers and a bare spawn. See
//! docs/performance.md.

#![expect(clippy::disallowed_methods, reason = "the bare spawn is a contender")]

mod driver;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use driver::{Place, Session, Wire, is_wanted, milliseconds, side_by_side};
use serde_json::{Value, json};

#[derive(serde::Deserialize)]
struct Server {
    name: String,
    argv: Vec<String>,
    call: Value,
    #[serde(default)]
    env: BTreeMap<String, String>,
    #[serde(default)]
    stateless: bool,
    #[serde(default)]
    is_ours: bool,
}

impl Server {
    fn program(&self) -> Option<PathBuf> {
        let on_path = || {
            std::env::split_paths(&std::env::var_os("PATH")?)
                .map(|folder| folder.join(&self.argv[0]))
                .find(|path| path.is_file())
        };
        if self.is_ours {
            Some(driver::our_binary())
        } else {
            on_path()
        }
    }

    fn start(&self, place: &Place, wire: Wire) -> Session {
        let mut command = place.command(self.program().unwrap());
        command.args(&self.argv[1..]).envs(&self.env);
        Session::start(command, wire, self.stateless)
    }

    fn prepare(&self, session: &Session, argv: &[&str]) -> String {
        let file = argv.get(1).copied().unwrap_or_default();
        let call = self
            .call
            .to_string()
            .replace(r#""{argv}""#, &json!(argv).to_string())
            .replace("{program}", argv[0])
            .replace("{file}", file);
        let mut call: Value = serde_json::from_str(&call).unwrap();
        call["arguments"]
            .as_object_mut()
            .unwrap()
            .retain(|_, value| value != "");
        session.prepare("tools/call", call)
    }
}

struct Table<'a> {
    servers: &'a [Server],
}

impl Table<'_> {
    /// `gain` is how many times better the first value is than the second.
    fn row(&self, title: &str, values: &[f64], gain: fn(f64, f64) -> f64) {
        let of = |ours| {
            self.servers
                .iter()
                .zip(values)
                .filter(move |(server, _)| server.is_ours == ours)
                .map(|(_, value)| *value)
        };
        let against_best = |ours: f64| {
            of(false)
                .map(|peer| gain(ours, peer))
                .fold(f64::NAN, f64::min)
        };
        let gains: Vec<_> = of(true)
            .map(|ours| format!("{:.2}", against_best(ours)))
            .collect();
        let mut cells: Vec<_> = values
            .iter()
            .map(|value| format!("{value:.*}", if *value < 100.0 { 2 } else { 0 }))
            .collect();
        cells.resize(self.servers.len() + 1, String::new());
        println!("| {title} | {} | {} |", cells.join(" | "), gains.join(", "));
    }
}

fn less_is_better(ours: f64, peer: f64) -> f64 {
    peer / ours
}

/// A `posix_spawn` and a wait, with nothing captured.
fn bare_spawn(place: &Place, argv: &[&str]) -> f64 {
    let mut command = Command::new(format!("/usr/bin/{}", argv[0]));
    command
        .args(argv[1..].iter().map(|file| place.path(file)))
        .env_clear()
        .stdout(Stdio::null());
    milliseconds(|| assert!(command.status().unwrap().success()))
}

fn latency(table: &Table, place: &Place, sessions: &mut [Session], wire: Wire) {
    let rows = [
        ("`true`", &["true"][..], 40, 25),
        ("`cat` 20 kB", &["cat", "20kB"], 40, 25),
        ("`cat` 1 MB", &["cat", "1MB"], 30, 5),
    ];
    for (title, argv, rounds, burst) in rows.into_iter().filter(|(title, ..)| is_wanted(title)) {
        let calls: Vec<_> = table
            .servers
            .iter()
            .zip(&*sessions)
            .map(|(server, session)| server.prepare(session, argv))
            .collect();
        let sample = |at: usize| {
            sessions.get_mut(at).map_or_else(
                || bare_spawn(place, argv),
                |session| session.time(&calls[at]),
            )
        };
        let medians = side_by_side(calls.len() + 1, rounds, burst, sample);
        let expected = argv
            .get(1)
            .map(|file| std::fs::read_to_string(place.path(file)).unwrap())
            .unwrap_or_default();
        for (server, session) in table.servers.iter().zip(&*sessions) {
            assert!(
                session.result()["content"][0]["text"]
                    .as_str()
                    .unwrap_or_default()
                    .trim()
                    == expected.trim(),
                "{} cut its output",
                server.name
            );
        }
        table.row(&format!("{title}, {wire:?}, ms"), &medians, less_is_better);
    }
}

fn throughput(table: &Table, sessions: &mut [Session], wire: Wire) {
    const CALLS: usize = 200;
    const IN_FLIGHT: usize = 8;
    let rates = side_by_side(sessions.len(), 11, 1, |at| {
        let (call, session) = (
            table.servers[at].prepare(&sessions[at], &["true"]),
            &mut sessions[at],
        );
        let taken = milliseconds(|| {
            (0..IN_FLIGHT).for_each(|_| session.send(&call));
            for received in 0..CALLS {
                session.receive();
                session.result();
                if received + IN_FLIGHT < CALLS {
                    session.send(&call);
                }
            }
        });
        CALLS as f64 * 1e3 / taken
    });
    table.row(
        &format!("calls a second, 8 in flight, {wire:?}"),
        &rates,
        |ours, peer| ours / peer,
    );
}

fn launch(table: &Table, place: &Place, wire: Wire) {
    let medians = side_by_side(table.servers.len(), 8, 3, |at| {
        // The kernel is still clearing up after the last one.
        std::thread::sleep(std::time::Duration::from_millis(60));
        let mut session = None;
        milliseconds(|| {
            let session = session.insert(table.servers[at].start(place, wire));
            session.time(&table.servers[at].prepare(session, &["true"]));
        })
    });
    table.row(
        &format!("launch to first result, {wire:?}, ms"),
        &medians,
        less_is_better,
    );
}

/// Of a process and all below it.
fn proportional_set_kib(pid: u32) -> f64 {
    let read = |path: PathBuf| std::fs::read_to_string(path).unwrap_or_default();
    let folder = PathBuf::from(format!("/proc/{pid}"));
    let own = read(folder.join("smaps_rollup")).lines().find_map(|line| {
        line.strip_prefix("Pss:")?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    });
    let children: String = folder
        .join("task")
        .read_dir()
        .unwrap()
        .map(|task| read(task.unwrap().path().join("children")))
        .collect();
    own.unwrap_or(f64::NAN)
        + children
            .split_whitespace()
            .map(|child| proportional_set_kib(child.parse().unwrap()))
            .sum::<f64>()
}

fn memory(table: &Table, place: &Place) {
    // One at a time, or two of ours would share their pages.
    let measure = |server: &Server| {
        let mut session = server.start(place, Wire::Pipes);
        let call = server.prepare(&session, &["cat", "20kB"]);
        (0..100).for_each(|_| _ = session.time(&call));
        std::thread::sleep(std::time::Duration::from_millis(500));
        proportional_set_kib(session.process.id()) / 1024.0
    };
    table.row(
        "memory at rest (PSS), MiB",
        &table.servers.iter().map(measure).collect::<Vec<_>>(),
        less_is_better,
    );
}

fn pipeline(ours: &Server, place: &Place) {
    let line = "head -c 1000000000 /dev/zero | cat | wc -c";
    let mut session = ours.start(place, Wire::Pipes);
    let call = session.execute(json!({ "line": line }));
    let in_shell = || {
        milliseconds(|| {
            assert!(
                place
                    .command("/bin/sh")
                    .args(["-c", line])
                    .output()
                    .unwrap()
                    .status
                    .success()
            )
        })
    };
    let medians = side_by_side(2, 9, 1, |at| {
        if at == 0 {
            session.time(&call)
        } else {
            in_shell()
        }
    });
    println!(
        "\n`{line}`: {:.0} ms, against {:.0} ms for `sh -c`: {:.2} times.",
        medians[0],
        medians[1],
        medians[0] / medians[1]
    );
}

fn main() {
    let list = std::env::var("SERVERS").map_or(include_str!("servers.toml").into(), |file| {
        std::fs::read_to_string(file).unwrap()
    });
    let mut servers: Vec<Server> = toml::from_str::<BTreeMap<String, _>>(&list)
        .unwrap()
        .remove("servers")
        .unwrap();
    for absent in servers.extract_if(.., |server| server.program().is_none()) {
        eprintln!("{} is not on PATH, so it is left out.", absent.name);
    }
    let (table, place) = (Table { servers: &servers }, Place::new());
    place.write("20kB", driver::sample_text(20_000));
    place.write("1MB", driver::sample_text(1_000_000));

    let names: Vec<_> = servers.iter().map(|server| server.name.as_str()).collect();
    println!(
        "| | {} | bare spawn | ours against the best peer, times |\n|{}",
        names.join(" | "),
        "---|".repeat(names.len() + 3)
    );
    for wire in [Wire::Pipes, Wire::Sockets] {
        let mut sessions: Vec<_> = servers
            .iter()
            .map(|server| server.start(&place, wire))
            .collect();
        latency(&table, &place, &mut sessions, wire);
        if is_wanted("throughput") {
            throughput(&table, &mut sessions, wire);
        }
        drop(sessions);
        if is_wanted("launch") {
            launch(&table, &place, wire);
        }
    }
    if is_wanted("memory") {
        memory(&table, &place);
    }
    if is_wanted("pipeline") {
        pipeline(&servers[0], &place);
    }
}
