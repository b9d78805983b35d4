//! shellfence, with its sandbox and audit log on, beside its peers and a bare spawn. See
//! docs/performance.md.

#![expect(clippy::disallowed_methods, reason = "the bare spawn is a contender")]

mod driver;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use driver::scripted::ScriptedClient;
use driver::{Place, Session, Wire, is_wanted, milliseconds, on_path, side_by_side};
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
    #[serde(default)]
    shortens: bool,
}

impl Server {
    fn program(&self) -> Option<PathBuf> {
        if self.is_ours {
            Some(driver::our_binary())
        } else {
            on_path(&self.argv[0])
        }
    }

    fn start(&self, place: &Place, wire: Wire) -> Session {
        let mut command = place.command(self.program().unwrap());
        command.args(&self.argv[1..]).envs(&self.env);
        Session::start(command, wire, self.stateless)
    }

    fn call(&self, argv: &[&str]) -> Value {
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
        call
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Language {
    Rust(Wire),
    Python,
    Node,
}

const LANGUAGES: [(&str, Language); 4] = [
    ("Rust", Language::Rust(Wire::Pipes)),
    ("Rust, sockets", Language::Rust(Wire::Sockets)),
    ("Python", Language::Python),
    ("Node", Language::Node),
];

/// One client with one server, which it starts at the first call.
struct Client<'a> {
    server: &'a Server,
    place: &'a Place,
    connection: Connection,
}

enum Connection {
    Own(Wire, Option<Session>),
    Scripted {
        client: ScriptedClient,
        is_started: bool,
    },
}

impl<'a> Client<'a> {
    fn new(server: &'a Server, place: &'a Place, language: Language) -> Self {
        let scripted = |interpreter, script| {
            let mut command = place.command(on_path(interpreter).expect(interpreter));
            command.arg(format!(
                "{}/benches/clients/{script}",
                env!("CARGO_MANIFEST_DIR")
            ));
            command
                .arg(server.program().unwrap())
                .args(&server.argv[1..])
                .envs(&server.env);
            Connection::Scripted {
                client: ScriptedClient::start(command),
                is_started: false,
            }
        };
        let connection = match language {
            Language::Rust(wire) => Connection::Own(wire, None),
            Language::Python => scripted("python3", "timer.py"),
            Language::Node => scripted("node", "timer.ts"),
        };
        Self {
            server,
            place,
            connection,
        }
    }

    /// Returns the milliseconds, and the length of the text that came back.
    fn time(&mut self, argv: &[&str]) -> (f64, usize) {
        let call = self.server.call(argv);
        match &mut self.connection {
            Connection::Own(wire, session) => {
                let call = driver::prepare("tools/call", call, self.server.stateless);
                let taken = milliseconds(|| {
                    let session =
                        session.get_or_insert_with(|| self.server.start(self.place, *wire));
                    session.send(&call);
                    session.receive();
                });
                let session = session.as_ref().unwrap();
                let text = &session.result()["content"][0]["text"];
                (taken, text.as_str().unwrap_or_default().trim().len())
            }
            Connection::Scripted { client, is_started } => {
                let mut messages = Vec::new();
                if !std::mem::replace(is_started, true) && !self.server.stateless {
                    messages.extend(driver::handshake());
                }
                let params = if self.server.stateless {
                    driver::with_meta(call)
                } else {
                    call
                };
                messages.push(
                    json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params }),
                );
                client.exchange(&messages)
            }
        }
    }

    fn stop(&mut self) {
        match &mut self.connection {
            Connection::Own(_, session) => *session = None,
            Connection::Scripted { client, is_started } => {
                client.exchange(&[]);
                *is_started = false;
            }
        }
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
        let mut cells: Vec<_> = values.iter().map(driver::figure).collect();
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

fn latency(table: &Table, place: &Place, clients: &mut [Client], language: &str) {
    let rows = [
        ("`true`", &["true"][..], 20, 20),
        ("`cat` 20 kB", &["cat", "20kB"], 15, 15),
        ("`cat` 1 MB", &["cat", "1MB"], 12, 4),
    ];
    for (title, argv, rounds, burst) in rows.into_iter().filter(|(title, ..)| is_wanted(title)) {
        let read = |file: &&str| std::fs::read_to_string(place.path(file)).unwrap();
        let expected = argv.get(1).map(read).unwrap_or_default().trim().len();
        let medians = side_by_side(clients.len() + 1, rounds, burst, |at| {
            let Some(client) = clients.get_mut(at) else {
                return bare_spawn(place, argv);
            };
            let (taken, length) = client.time(argv);
            let server = client.server;
            assert!(
                length == expected || server.shortens,
                "{} cut its output",
                server.name
            );
            taken
        });
        table.row(
            &format!("{title}, {language}, ms"),
            &medians,
            less_is_better,
        );
    }
}

fn throughput(table: &Table, place: &Place) {
    const CALLS: usize = 200;
    const IN_FLIGHT: usize = 8;
    let start = |server: &Server| server.start(place, Wire::Pipes);
    let mut sessions: Vec<_> = table.servers.iter().map(start).collect();
    let rates = side_by_side(sessions.len(), 11, 1, |at| {
        let session = &mut sessions[at];
        let call = session.prepare("tools/call", table.servers[at].call(&["true"]));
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
    table.row("calls a second, 8 in flight, Rust", &rates, |ours, peer| {
        ours / peer
    });
}

fn launch(table: &Table, clients: &mut [Client], language: &str) {
    clients.iter_mut().for_each(Client::stop);
    let medians = side_by_side(clients.len(), 6, 3, |at| {
        // The kernel is still clearing up after the last one.
        std::thread::sleep(std::time::Duration::from_millis(60));
        let (taken, _) = clients[at].time(&["true"]);
        clients[at].stop();
        taken
    });
    table.row(
        &format!("launch to first result, {language}, ms"),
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
        let call = session.prepare("tools/call", server.call(&["cat", "20kB"]));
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
    let medians = side_by_side(2, 9, 1, |at| {
        if at == 0 {
            session.time(&call)
        } else {
            place.run("/bin/sh", &["-c", line])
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
    let (table, place) = (Table { servers: &servers }, Place::repository());
    place.write("20kB", driver::sample_text(20_000));
    place.write("1MB", driver::sample_text(1_000_000));

    let names: Vec<_> = servers.iter().map(|server| server.name.as_str()).collect();
    println!(
        "| | {} | bare spawn | ours against the best peer, times |\n|{}",
        names.join(" | "),
        "---|".repeat(names.len() + 3)
    );
    let chosen = std::env::var("CLIENTS").ok();
    for (name, language) in LANGUAGES {
        if chosen
            .as_ref()
            .is_some_and(|chosen| !chosen.split(';').any(|each| each == name))
        {
            continue;
        }
        let new = |server| Client::new(server, &place, language);
        let mut clients: Vec<_> = servers.iter().map(new).collect();
        latency(&table, &place, &mut clients, name);
        if is_wanted("launch") {
            launch(&table, &mut clients, name);
        }
    }
    if is_wanted("throughput") {
        throughput(&table, &place);
    }
    // A cell is closed to other processes of its user.
    if is_wanted("memory") && rustix::process::geteuid().is_root() {
        memory(&table, &place);
    }
    if is_wanted("pipeline") {
        pipeline(&servers[0], &place);
    }
}
