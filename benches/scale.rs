//! Each feature at a usual size and a much larger one, side by side. See docs/performance.md.

mod driver;
#[path = "../tests/it/support/tls.rs"]
mod tls;

use std::io::{Read, Write};
use std::sync::Arc;

use driver::http::HttpSession;
use driver::{Place, Session, Wire, is_wanted, milliseconds, our_binary, print_row, side_by_side};
use serde_json::json;
use shellfence::config::{PolicyFile, Sources};
use shellfence::model::plan::Plan;
use shellfence::policy::Verdict;

const ALLOWED: &str = "true,cat,wc,echo,touch,seq,curl";

fn serve(place: &Place, arguments: &[&str]) -> Session {
    let mut command = place.command(our_binary());
    command.args(arguments).env("ALLOW_COMMANDS", ALLOWED);
    Session::start(command, Wire::Pipes, true)
}

fn calls(title: &str, session: &mut Session, arguments: &[serde_json::Value]) {
    let prepared: Vec<_> = arguments
        .iter()
        .map(|each| session.execute(each.clone()))
        .collect();
    print_row(
        title,
        &side_by_side(prepared.len(), 15, 5, |at| session.time(&prepared[at])),
    );
}

fn first_result(place: &Place, arguments: &[&str], first: impl Fn(&Session) -> String) -> f64 {
    std::thread::sleep(std::time::Duration::from_millis(60));
    let mut session = None;
    milliseconds(|| {
        let session = session.insert(serve(place, arguments));
        session.time(&first(session));
    })
}

fn run_true(session: &Session) -> String {
    session.execute(json!({ "command": ["true"] }))
}

fn inputs() {
    let place = Place::new();
    (0..1100).for_each(|file| {
        place.write(
            &format!("{}/{file}.txt", if file < 100 { "few" } else { "many" }),
            "",
        )
    });
    let mut session = serve(
        &place,
        &[
            "--set",
            "limits.reply=16KiB",
            "--set",
            "limits.on_output_limit=truncate",
        ],
    );
    calls(
        "`true` as `command`; as `line`, ms",
        &mut session,
        &[json!({ "command": ["true"] }), json!({ "line": "true" })],
    );
    calls(
        "`line` of 20; 200 quoted words, ms",
        &mut session,
        &[20, 200].map(|words| json!({ "line": format!("true {}", "'a b' ".repeat(words)) })),
    );
    calls(
        "glob over 100; 1,000 files, ms",
        &mut session,
        &["few", "many"].map(|folder| json!({ "line": format!("true {folder}/*.txt") })),
    );
    calls(
        "`stdin` of 100 kB; 1 MB, ms",
        &mut session,
        &[100_000, 1_000_000]
            .map(|bytes| json!({ "line": "wc -c", "stdin": driver::sample_text(bytes) })),
    );
    calls(
        "here-document of 10 kB; 100 kB, ms",
        &mut session,
        &[10_000, 100_000]
            .map(|bytes| json!({ "line": format!("wc -c <<'END'\n{}\nEND", driver::sample_text(bytes)) })),
    );
    calls(
        "`reply` cut from 0.6 MB; 7 MB, and stored, ms",
        &mut session,
        &["seq 100000", "seq 1000000"].map(|line| json!({ "line": line })),
    );
    calls(
        "`echo` to the reply; to a file, ms",
        &mut session,
        &["echo a", "echo a > out"].map(|line| json!({ "line": line })),
    );
}

fn rules() {
    let policy = |count: usize| -> String {
        let rule = |n| {
            format!(
                "[[rules]]\ncommand = ['git', 'sub{}']\nflags = ['-f', '--option{n}']\nargs = ['a{n}.*']\ndecision = 'deny'\n",
                n / 4
            )
        };
        (1..count)
            .map(rule)
            .chain(["[[rules]]\ncommand = ['git']\ndecision = 'allow'\n".into()])
            .collect()
    };
    let sources = Sources::new("/var/tmp".into(), None, Vec::new());
    let texts = [100, 1000, 10_000].map(policy);
    let compile = |text: &String| {
        let file = PolicyFile {
            path: "/var/tmp/p.toml".into(),
            text: text.clone(),
            shared: Vec::new(),
        };
        shellfence::trust::compile(&sources, Some(file)).unwrap()
    };
    let snapshots = texts.each_ref().map(compile);
    let plan = Plan::single(
        ["git", "-C", "docs", "sub7", "-v", "--long", "file"]
            .map(String::from)
            .into(),
        "/var/tmp".into(),
    );
    let verdict = |at: usize| {
        1e3 * milliseconds(|| {
            assert!(matches!(
                snapshots[at].judge(plan.clone()),
                Verdict::Allow(_)
            ))
        })
    };
    print_row(
        "verdict among 100; 1,000; 10,000 rules, µs",
        &side_by_side(3, 20, 200, verdict),
    );

    let place = Place::new();
    place.write("policy.toml", "");
    let mut session = serve(&place, &["--policy", "policy.toml"]);
    session.send(&session.prepare(
        "subscriptions/listen",
        json!({ "notifications": { "toolsListChanged": true } }),
    ));
    session.receive();
    let mut saves = 0;
    let reload = |at: usize| {
        saves += 1;
        std::thread::sleep(std::time::Duration::from_millis(50));
        place.write(
            "policy.toml",
            format!("commands.allow = ['p{saves}']\n{}", texts[at]),
        );
        milliseconds(|| session.receive())
    };
    print_row(
        "save to list change, 100; 1,000; 10,000 rules, ms",
        &side_by_side(3, 7, 1, reload),
    );
}

fn presets() {
    let place = Place::new();
    let all =
        "presets=['explore','edit','git','rust','node','python','go','make','java','pre-commit']";
    print_row(
        "launch without presets; with all, ms",
        &side_by_side(2, 40, 1, |at| {
            first_result(&place, &["--set", ["presets=[]", all][at]], run_true)
        }),
    );
}

fn workspace() {
    let places = [100, 10_000, 100_000].map(|files| {
        let place = Place::new();
        (0..files)
            .for_each(|file| place.write(&format!("d{}/e{}/{file}", file / 1000, file / 20), ""));
        place.write("d0/.env", "");
        place
    });
    print_row(
        "launch among 100; 10,000; 100,000 files, ms",
        &side_by_side(3, 7, 1, |at| first_result(&places[at], &[], run_true)),
    );
    let mut sessions = places.each_ref().map(|place| serve(place, &[]));
    let call = run_true(&sessions[0]);
    print_row(
        "`true` among those, ms",
        &side_by_side(3, 20, 25, |at| sessions[at].time(&call)),
    );
    let mut saves = 0;
    for (title, name) in [("a new file", "d0/new"), ("a new hidden file", "d0/.env.")] {
        let after_change = |at: usize| {
            saves += 1;
            places[at].write(&format!("{name}{saves}"), "");
            sessions[at].time(&call)
        };
        print_row(
            &format!("`true` after {title} among those, ms"),
            &side_by_side(3, 10, 1, after_change),
        );
    }
}

fn jobs() {
    let stores = [10, 100_000].map(|count| {
        let place = Place::new();
        let mut session = serve(&place, &[]);
        session.time(&session.execute(json!({ "line": "seq 100", "background": true })));
        let id = session.result()["structuredContent"]["jobId"].clone();
        session.request("tools/call", json!({ "name": "shell_job", "arguments": { "action": "wait", "id": id } }));
        drop(session);
        let copies = format!(
            "WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < {count})
             INSERT INTO jobs (id, workspace, caller, command, runner, created, ended, expires, ending, stdout_total)
             SELECT lower(hex(randomblob(16))), workspace, caller, command, runner, created, ended, expires, ending, stdout_total FROM n, jobs;
             INSERT OR IGNORE INTO output SELECT id, 0, 0, (SELECT bytes FROM output LIMIT 1) FROM jobs;"
        );
        rusqlite::Connection::open(place.path("../home/.local/state/shellfence/jobs.sqlite")).unwrap().execute_batch(&copies).unwrap();
        (place, json!({ "taskId": id }))
    });
    let get = |at: usize, session: &Session| session.prepare("tasks/get", stores[at].1.clone());
    print_row(
        "launch to `tasks/get`, 10; 100,000 jobs stored, ms",
        &side_by_side(2, 15, 1, |at| {
            first_result(&stores[at].0, &[], |session| get(at, session))
        }),
    );
    let mut sessions = stores.each_ref().map(|(place, _)| serve(place, &[]));
    let list = sessions[0].prepare(
        "tools/call",
        json!({ "name": "shell_job", "arguments": { "action": "list" } }),
    );
    let start = sessions[0].execute(json!({ "line": "true", "background": true }));
    let gets = [0, 1].map(|at| get(at, &sessions[at]));
    for (title, requests) in [
        ("`tasks/get`", gets),
        ("`list`", [list.clone(), list]),
        ("starting a job", [start.clone(), start]),
    ] {
        print_row(
            &format!("{title} among those, ms"),
            &side_by_side(2, 15, 5, |at| sessions[at].time(&requests[at])),
        );
    }
}

fn http() {
    let place = Place::new();
    place.write("20kB", driver::sample_text(20_000));
    place.write("1MB", driver::sample_text(1_000_000));
    let mut stdio = serve(&place, &[]);
    let mut over_http = [true, false].map(|stateless| {
        let mut command = place.command(our_binary());
        command.env("ALLOW_COMMANDS", ALLOWED);
        HttpSession::start(command, stateless)
    });
    for line in ["true", "cat 20kB", "cat 1MB"] {
        let arguments = json!({ "line": line });
        let call = stdio.execute(arguments.clone());
        let sample = |at: usize| {
            if at == 0 {
                stdio.time(&call)
            } else {
                over_http[at - 1].call("shell_execute", &arguments).0
            }
        };
        print_row(
            &format!("`{line}` over stdio; HTTP; HTTP with a session, ms"),
            &side_by_side(3, 20, 15, sample),
        );
    }
}

/// Serves as many zeros as the path says.
fn zero_server() -> u16 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut head = [0; 2048];
            let count = stream.read(&mut head).unwrap();
            let megabytes: usize = String::from_utf8_lossy(&head[5..count])
                .split(' ')
                .next()
                .unwrap()
                .parse()
                .unwrap();
            write!(
                stream,
                "HTTP/1.1 200 OK\r\nContent-Length: {megabytes}000000\r\n\r\n"
            )
            .unwrap();
            let block = vec![0; 1_000_000];
            (0..megabytes).for_each(|_| stream.write_all(&block).unwrap());
        }
    });
    port
}

fn proxy() {
    let (place, port) = (Place::new(), zero_server());
    let mut sessions = ["'host'".into(), format!("'127.0.0.1:{port}'")]
        .map(|grant| serve(&place, &["--set", &format!("sandbox.network=[{grant}]")]));
    for megabytes in [10, 100] {
        let fetch = |at: usize| {
            let flags = ["", "", "--noproxy ''", "--noproxy '' -p"][at];
            let call = sessions[0].execute(
                json!({ "line": format!("curl -sf -o /dev/null {flags} http://127.0.0.1:{port}/{megabytes}") }),
            );
            sessions[at.min(1)].time(&call)
        };
        print_row(
            &format!("{megabytes} MB direct; by a forwarded port; by the proxy; by CONNECT, ms"),
            &side_by_side(4, 7, 1, fetch),
        );
    }
}

/// Over HTTPS: with no proxy, through a tunnel, and with a credential.
fn credentials() {
    let answer = |head: &str| {
        let megabytes: usize = head[5..].split(' ').next().unwrap().parse().unwrap();
        let start = format!("HTTP/1.1 200 OK\r\nContent-Length: {megabytes}000000\r\n\r\n");
        let block = Arc::<str>::from(driver::sample_text(1_000_000));
        [start.into()]
            .into_iter()
            .chain(vec![block; megabytes])
            .collect()
    };
    let (place, server) = (Place::new(), tls::TlsServer::start(&["localhost"], answer));
    place.write("../authority.pem", &server.authority);
    let host = format!("['localhost:{}']", server.port);
    let settings = [
        "sandbox.network=['host']".into(),
        format!("sandbox.network={host}"),
        format!("credentials.api={{hosts={host},env='TOKEN',from={{env='REAL'}}}}"),
    ];
    let mut sessions = settings.map(|setting| {
        let mut command = place.command(our_binary());
        command
            .args(["--allow", "curl", "--set", &setting])
            .env("REAL", "a-token-of-24-characters");
        command.env("SSL_CERT_FILE", place.path("../authority.pem"));
        Session::start(command, Wire::Pipes, true)
    });
    for megabytes in [0, 10, 300] {
        let url = format!("https://localhost:{}/{megabytes}", server.port);
        let line =
            format!("curl -sf -o /dev/null -H 'Authorization: shellfence-api-placeholder' {url}");
        let call = sessions[0].execute(json!({ "line": line }));
        print_row(
            &format!("{megabytes} MB over HTTPS direct; by the proxy; with a credential, ms"),
            &side_by_side(3, 7, 1, |at| sessions[at].time(&call)),
        );
    }
    assert!(server.take_requests().contains("a-token-of-24-characters"));
}

fn subcommands() {
    let place = Place::new();
    let record = include_str!("../tests/formats/v1/audit.jsonl")
        .split_inclusive('\n')
        .next()
        .unwrap();
    [100_000, 1_000_000]
        .iter()
        .for_each(|count| place.write(&format!("../{count}"), record.repeat(*count)));
    let run = |line: &str| place.run(our_binary(), &line.split(' ').collect::<Vec<_>>());
    print_row(
        "`audit` over 100,000; 1,000,000 records, ms",
        &side_by_side(2, 3, 1, |at| {
            run(["audit ../100000", "audit ../1000000"][at])
        }),
    );
    print_row(
        "`check`; `explain`; `run`, ms",
        &side_by_side(3, 15, 1, |at| {
            run([
                "check --allow true",
                "explain --allow true -- true",
                "run --allow true -- true",
            ][at])
        }),
    );
}

fn main() {
    let sections: [(&str, fn()); 9] = [
        ("inputs", inputs),
        ("rules", rules),
        ("presets", presets),
        ("workspace", workspace),
        ("jobs", jobs),
        ("http", http),
        ("proxy", proxy),
        ("credentials", credentials),
        ("subcommands", subcommands),
    ];
    sections
        .iter()
        .filter(|(name, _)| is_wanted(name))
        .for_each(|(_, section)| section());
}
