//! Scripts, undo, the file tools and terminals, through each interface, under the policy that `init`
//! writes. See docs/performance.md.

mod driver;

use driver::http::HttpSession;
use driver::{Place, Session, Wire, is_wanted, our_binary, print_row, sample_text, side_by_side};
use serde_json::{Value, json};

const POLICY: [&str; 4] = ["--policy", "init.toml", "--set", "limits.hand_off='10m'"];
const PIPES: usize = 0;
const HTTP: usize = 2;
const CLI: usize = 3;

struct Interfaces {
    place: Place,
    stdio: [Session; 2],
    http: HttpSession,
}

impl Interfaces {
    fn new() -> Self {
        let place = Place::repository();
        let command = || {
            let mut command = place.command(our_binary());
            command.args(POLICY);
            command
        };
        Self {
            stdio: [Wire::Pipes, Wire::Sockets].map(|wire| Session::start(command(), wire, true)),
            http: HttpSession::start(command(), true),
            place,
        }
    }

    /// Returns the milliseconds and the result.
    fn call(&mut self, through: usize, tool: &str, arguments: &Value) -> (f64, Value) {
        if through == CLI {
            let words = match (arguments["line"].as_str(), arguments["action"].as_str()) {
                (Some(line), _) => vec!["run", "--line", line],
                (_, action) => vec![action.unwrap()],
            };
            let words = [&POLICY[..], &words].concat();
            return (self.place.run(our_binary(), &words), Value::Null);
        }
        if through == HTTP {
            return self.http.call(tool, arguments);
        }
        let session = &mut self.stdio[through];
        let call = session.prepare(
            "tools/call",
            json!({ "name": tool, "arguments": arguments }),
        );
        (session.time(&call), session.result())
    }

    fn row(&mut self, title: &str, rounds: usize, tool: &str, arguments: Value) {
        let has_subcommand = tool == "shell_execute" && arguments["tty"].is_null();
        let interfaces = CLI + usize::from(has_subcommand);
        let sample = |through| self.call(through, tool, &arguments).0;
        print_row(title, &side_by_side(interfaces, rounds, 1, sample));
    }
}

fn scripts(all: &mut Interfaces) {
    for (title, line) in [
        ("a script that starts nothing", "x=1"),
        (
            "a script that starts 200 programs",
            "for n in {1..200}; do /bin/true; done",
        ),
        ("`git status`", "git status"),
    ] {
        all.row(title, 25, "shell_execute", json!({ "line": line }));
    }
}

fn undo(all: &mut Interfaces) {
    for (title, files, rounds) in [("1 file", 1, 15), ("100,000 files", 100_000, 1)] {
        let text = sample_text(400);
        (0..files).for_each(|file| {
            all.place
                .write(&format!("tree/{}/{file}", file / 100), &text)
        });
        let steps = [
            ("removing", "shell_execute", json!({ "line": "rm -r tree" })),
            ("diff of", "file_changes", json!({ "action": "diff" })),
            ("undo of", "file_changes", json!({ "action": "undo" })),
        ];
        let mut times = [(); 3].map(|()| vec![Vec::new(); CLI + 1]);
        for through in (0..=CLI).cycle().take(rounds * (CLI + 1)) {
            // It would otherwise pay for following the others' changes.
            all.call(through, "shell_execute", &json!({ "line": "true" }));
            for ((_, tool, arguments), times) in steps.iter().zip(&mut times) {
                times[through].push(all.call(through, tool, arguments).0);
            }
            assert!(all.place.path("tree/0/0").exists());
        }
        for ((step, ..), times) in steps.iter().zip(times) {
            let medians: Vec<_> = times.into_iter().map(driver::median).collect();
            print_row(&format!("{step} {title}"), &medians);
        }
    }
}

fn files(all: &mut Interfaces) {
    for (size, bytes, rounds) in [("10 kB", 10_000, 25), ("100 MB", 100_000_000, 3)] {
        let text = sample_text(bytes) + "\nthe mark\n";
        all.place.write("file", &text);
        let last = json!({ "path": "file", "offset": text.lines().count() });
        all.row(
            &format!("`file_read` of {size}, first page"),
            rounds,
            "file_read",
            json!({ "path": "file" }),
        );
        all.row(
            &format!("`file_read` of {size}, last line"),
            rounds,
            "file_read",
            last,
        );
        let edit = json!({ "path": "file", "old": "the mark", "new": "the mark." });
        all.row(&format!("`file_edit` of {size}"), rounds, "file_edit", edit);
    }
    for (size, bytes) in [("10 kB", 10_000), ("8 MB", 8_000_000)] {
        let write = json!({ "path": "file", "content": sample_text(bytes) });
        all.row(&format!("`file_write` of {size}"), 7, "file_write", write);
    }
}

fn terminals(all: &mut Interfaces) {
    let start = json!({ "line": "python3 -q", "tty": true });
    let jobs = [PIPES, 1, HTTP].map(|through| {
        all.call(through, "shell_execute", &start).1["structuredContent"]["jobId"].take()
    });
    let answer = |through: usize| {
        let input = json!({ "action": "input", "id": jobs[through], "text": "6 * 7\n" });
        let (taken, result) = all.call(through, "shell_job", &input);
        assert!(result.to_string().contains("42"));
        taken
    };
    print_row(
        "an answer from Python in a terminal",
        &side_by_side(CLI, 9, 1, answer),
    );
    all.place.write("page", sample_text(10_000_000));
    let flood = |through| {
        let (taken, result) = all.call(
            through,
            "shell_execute",
            &json!({ "line": "cat page", "tty": true }),
        );
        let wait = json!({ "action": "wait", "id": result["structuredContent"]["jobId"] });
        taken + all.call(through, "shell_job", &wait).0
    };
    print_row("10 MB through a terminal", &side_by_side(CLI, 3, 1, flood));
}

fn main() {
    println!("| ms | pipes | sockets | HTTP | CLI |\n|---|---|---|---|---|");
    let sections = [
        ("scripts", scripts as fn(&mut Interfaces)),
        ("undo", undo),
        ("files", files),
        ("terminals", terminals),
    ];
    for (_, section) in sections.iter().filter(|(name, _)| is_wanted(name)) {
        section(&mut Interfaces::new());
    }
}
