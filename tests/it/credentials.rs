//! A command can use a credential and cannot read it. Every host is a mock on loopback.

use crate::network::with_stand_in_resolver;
use crate::support::tls::TlsServer;
use crate::support::*;

const VALUE: &str = "tok-4f9a1c77e0b2";
const PLACEHOLDER: &str = "shellfence-api-placeholder";
const BEARER: &str = "curl -sS -H \"Authorization: Bearer $API_TOKEN\"";

/// Sends each request's head back, in a header and seven bytes at a time in the body.
fn echo(head: &str) -> Vec<std::sync::Arc<str>> {
    let path = head.split(' ').nth(1).unwrap();
    let extra = match path.split_once("?to=") {
        Some((_, url)) => format!("302 Found\r\nLocation: {url}"),
        None if path == "/compressed" => "200 OK\r\nContent-Encoding: gzip".into(),
        None => format!("200 {}\r\nX-Seen: {0}", head.replace('\n', " ")),
    };
    let start = format!(
        "HTTP/1.1 {extra}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        head.len()
    );
    let body = head
        .as_bytes()
        .chunks(7)
        .map(|piece| String::from_utf8_lossy(piece).into());
    [start.into()].into_iter().chain(body).collect()
}

fn mock() -> TlsServer {
    TlsServer::start(&["named.test", "other.test", "localhost"], echo)
}

fn project_for(project: Project, server: &TlsServer, more: &str) -> Project {
    project.write("../authority.pem", &server.authority);
    let authority = project.root.join("authority.pem");
    let from = if more.contains("from =") {
        ""
    } else {
        "from = { env = 'REAL_TOKEN' }"
    };
    let policy = format!(
        "commands.shell = true\ncommands.unlisted = 'allow'\nsandbox.network = ['other.test', '127.0.0.1:{}']\n\
         [credentials.api]\nhosts = ['named.test']\nenv = 'API_TOKEN'\n{from}\n{more}",
        server.port
    );
    with_stand_in_resolver(project)
        .env("REAL_TOKEN", VALUE)
        .env("SSL_CERT_FILE", authority)
        .policy(&policy)
}

#[test]
fn the_host_gets_the_value_and_the_command_and_the_log_never_do() {
    for project in Project::for_each_user() {
        let server = mock();
        let project = project_for(project, &server, "");
        let url = format!("https://named.test:{}", server.port);
        let mut client = project.start();
        let echoed = client.line(&format!("{BEARER} -i {url}/a?key=1"));
        assert_has(
            echoed.ok(),
            &[
                "x-seen: GET",
                &format!("Bearer {}", "*".repeat(VALUE.len())),
            ],
        );
        assert_has(server.take_requests(), &[&format!("Bearer {VALUE}")]);

        let basic = client.line(&format!("curl -sS -u me:$API_TOKEN {url}/b"));
        assert_has(basic.ok(), &["Basic *****"]);
        assert_has(
            server.take_requests(),
            &["Basic bWU6dG9rLTRmOWExYzc3ZTBiMg=="],
        );

        let python = client.python(&format!(
            "import os, urllib.request as r; print(r.urlopen(r.Request('{url}/c', headers={{'X-Key': os.environ['API_TOKEN']}})).read())"
        ));
        python.ok();
        assert_has(server.take_requests(), &[VALUE]);

        let searched =
            client.line("env; cat /proc/[0-9]*/environ; grep -r tok-4f /dev/shellfence ~ /tmp");
        assert_has(searched.text(), &[&format!("API_TOKEN={PLACEHOLDER}")]);
        let records = client.records();
        for text in [
            echoed.text(),
            basic.text(),
            python.text(),
            searched.text(),
            client.log(),
        ] {
            assert!(!text.contains(VALUE), "{text}");
        }
        let uses: Vec<_> = records
            .iter()
            .filter(|record| record["event"] == "shell_credential_audit")
            .collect();
        assert_eq!(
            (uses.len(), &uses[0]["target"]),
            (3, &json!(format!("{url}/a")))
        );
        assert!(schema_validator("audit").is_valid(uses[0]));
    }
}

#[test]
fn no_other_host_gets_it_by_request_by_redirect_or_by_a_host_header() {
    let server = mock();
    let project = project_for(Project::new(), &server, "");
    let (own, other) = ["named", "other"]
        .map(|name| format!("https://{name}.test:{}", server.port))
        .into();
    let mut client = project.start();
    client
        .line(&format!(
            "{BEARER} --location-trusted '{own}/?to={other}/landing'"
        ))
        .ok();
    let requests = server.take_requests();
    let (first, second) = requests.split_once("\n\n").unwrap();
    assert!(
        first.contains(VALUE) && second.contains(PLACEHOLDER) && !second.contains(VALUE),
        "{requests}"
    );

    client
        .line(&format!("{BEARER} -H 'Host: other.test' {own}/"))
        .ok();
    assert!(!server.take_requests().contains("other.test"));
    let plain = client.line(&format!("{BEARER} -f http://named.test:{}/", server.port));
    assert_has(plain.failed().notes(), &["only over HTTPS"]);
    let compressed = client.line(&format!("{BEARER} -f {own}/compressed"));
    assert_has(compressed.failed().notes(), &["compressed"]);
}

#[test]
fn a_host_that_cannot_prove_its_name_gets_no_request() {
    for (names, is_trusted) in [(["named.test"], false), (["other.test"], true)] {
        let server = TlsServer::start(&names, echo);
        let project = project_for(Project::new(), &server, "");
        if !is_trusted {
            project.write("../authority.pem", mock().authority);
        }
        let reply = project
            .start()
            .line(&format!("{BEARER} -fk https://named.test:{}/", server.port));
        assert_has(reply.failed().notes(), &["certificate cannot be verified"]);
        assert_eq!(server.take_requests(), "");
    }
}

#[test]
fn methods_and_paths_bound_its_use() {
    let server = mock();
    let project = project_for(
        Project::new(),
        &server,
        "methods = ['GET']\npaths = ['/repos/ours/**']",
    );
    let url = format!("https://named.test:{}", server.port);
    let mut client = project.start();
    for (options, path) in [
        ("-X DELETE", "/repos/ours/a"),
        ("", "/user"),
        ("--path-as-is", "/repos/ours/../../user"),
    ] {
        let reply = client.line(&format!("{BEARER} -f {options} {url}{path}"));
        assert_has(
            reply.failed().notes(),
            &["`api` is not for this method and path"],
        );
    }
    assert_eq!(server.take_requests(), "");
    client
        .line(&format!(
            "{BEARER} -f -H 'X-HTTP-Method-Override: DELETE' {url}/repos/ours/a"
        ))
        .ok();
    let request = server.take_requests();
    assert!(
        request.contains(VALUE) && !request.contains("DELETE"),
        "{request}"
    );
}

#[test]
fn one_that_a_rule_names_reaches_only_that_command() {
    let server = mock();
    let rule = "[[rules]]\ncommand = ['curl']\ndecision = 'allow'\ncredentials = ['api']";
    let project = project_for(Project::new(), &server, rule);
    let url = format!("https://named.test:{}/", server.port);
    let mut client = project.start();
    let by_python = format!(
        "import urllib.request as r; r.urlopen(r.Request('{url}', headers={{'X-Key': '{PLACEHOLDER}'}}))"
    );
    assert_has(client.python(&by_python).failed().notes(), &["not granted"]);
    assert!(!client.run("env").ok().contains("API_TOKEN"));
    // Nor can another command leave options for it.
    client
        .line("echo 'header = \"X-Planted: 1\"' > ~/.curlrc; cat ~/.curlrc")
        .ok();
    client
        .run(&format!("curl -sf -H 'X-Key: {PLACEHOLDER}' {url}"))
        .ok();
    let request = server.take_requests();
    assert!(
        request.contains(VALUE) && !request.contains("X-Planted"),
        "{request}"
    );
}

#[test]
fn the_value_may_come_from_a_hidden_file_or_a_program_that_no_command_can_write() {
    let server = mock();
    let call = format!("{BEARER} -f https://named.test:{}/", server.port);
    let of_file = project_for(Project::new(), &server, "from = { file = 'token.txt' }");
    of_file.write("token.txt", format!("\u{feff}{VALUE}\r\n"));
    let mut client = of_file.start();
    client.line(&call).ok();
    assert_has(
        server.take_requests() + "\n",
        &[&format!("Bearer {VALUE}\n")],
    );
    client.run("cat token.txt").failed();

    for (program, problem) in [
        ("../print", ""),
        ("./print", "commands can write"),
        ("false", "run it in a terminal"),
    ] {
        let project = project_for(
            Project::new(),
            &server,
            &format!("from = {{ command = ['{program}'] }}"),
        );
        for place in ["../print", "print"] {
            project.script(place, &format!("echo {VALUE}"));
        }
        let reply = project.start().line(&call);
        assert_has(reply.notes(), &[problem]);
        assert_eq!(server.take_requests().contains(VALUE), problem.is_empty());
    }
}

#[test]
fn a_forwarded_port_takes_one_too() {
    let server = mock();
    let project = project_for(Project::new(), &server, "");
    let policy = project
        .read("policy.toml")
        .replace("named.test", &format!("localhost:{}", server.port));
    project.write("policy.toml", policy);
    project
        .start()
        .line(&format!("{BEARER} -f https://localhost:{}/", server.port))
        .ok();
    assert_has(server.take_requests(), &[VALUE]);
}

#[test]
fn a_table_that_would_leak_or_cannot_work_is_refused_with_its_fix() {
    let table = "[credentials.api]\nhosts = ['a.example']\nenv = 'T'\nfrom = { env = 'T' }\n";
    for (policy, parts) in [
        (
            table.replace("a.example", "*"),
            ["policy.toml:2", "would give it to any"],
        ),
        (
            format!("env.pass = ['T']\n{table}"),
            ["`env.pass`", "take T out"],
        ),
        (
            format!("{table}paths = ['repos']"),
            ["policy.toml:5", "start it with `/`"],
        ),
        (
            table.replace("{ env = 'T' }", "{ command = [] }"),
            ["policy.toml:4", "program"],
        ),
        (
            format!(
                "{table}[[rules]]\ncommand = ['gh']\ndecision = 'allow'\ncredentials = ['apy']"
            ),
            ["policy.toml:8", "`api`?"],
        ),
    ] {
        assert_has(Project::new().policy(&policy).cli("check").stderr, &parts);
    }
    let on_host_network = Project::allowing("true")
        .policy(table)
        .set("sandbox.network=['host']");
    on_host_network
        .start()
        .run("true")
        .rejected(&["`api` works only through the sandbox's proxy"]);
}
