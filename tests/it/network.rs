//! The private loopback and the ways out of it. Every server here is on loopback, and a hosts file
//! is the resolver.

use crate::support::*;

const SERVE: &str = "python3 -u -m http.server --bind 127.0.0.1";

pub fn with_stand_in_resolver(project: Project) -> Project {
    project
        .write(
            "../hosts",
            "127.0.0.1 localhost named.test a.below.test other.test\n127.0.0.2 inner.test\n",
        )
        .write("../nsswitch", "hosts: files\n");
    let script = "mount --bind ../hosts /etc/hosts && mount --bind ../nsswitch /etc/nsswitch.conf";
    project
        .after("-Urm", script, "")
        .env("ALLOW_COMMANDS", "curl")
        .with_shell()
}

#[test]
fn a_dev_server_is_reached_by_other_calls_and_not_by_the_host() {
    for project in Project::for_each_user() {
        let project = project.with_shell().env("ALLOW_COMMANDS", "curl");
        project.write("page", "served");
        let (mut client, port) = (project.start(), web::free_port());
        let job = client.background(&format!("{SERVE} {port}"));
        client.await_output(&job, "Serving");
        assert_eq!(
            client.run(&format!("curl -s localhost:{port}/page")).ok(),
            "served"
        );
        assert_eq!(web::fetch(port, "GET /page", &[], ""), "");
        project
            .start()
            .run(&format!("curl -s localhost:{port}/page"))
            .failed();
    }
}

#[test]
fn listen_opens_a_port_to_the_host_until_a_reload_takes_it_away() {
    for project in Project::for_each_user() {
        let port = web::free_port();
        let project = project
            .with_shell()
            .policy(&format!("[sandbox]\nlisten = [{port}]"));
        project.write("page", "served");
        let mut client = project.start();
        let job = client.background(&format!("{SERVE} {port}"));
        client.await_output(&job, "Serving");
        assert_has(web::fetch(port, "GET /page", &[], ""), &["served"]);
        assert_has(
            project.start().sh("true").notes(),
            &["sandbox.listen", "in use"],
        );
        project.write("policy.toml", "");
        eventually("the port is closed", || {
            web::fetch(port, "GET /page", &[], "").is_empty()
        });
    }
}

#[test]
fn localhost_port_opens_that_one_port_to_any_tcp_client() {
    for project in Project::for_each_user() {
        let (open, closed) = (web::echo_server(), web::echo_server());
        let project = project
            .with_shell()
            .set(&format!("sandbox.network=['localhost:{open}']"));
        let mut client = project.start();
        let talk = |port| {
            format!(
                "import socket; s = socket.create_connection(('localhost', {port})); s.send(b'raw\\n\\n'); print(s.makefile().read())"
            )
        };
        assert_has(client.python(&talk(open)).ok(), &["echo Some(\"raw\")"]);
        client.python(&talk(closed)).failed();
    }
}

#[test]
fn the_proxy_opens_named_hosts_by_http_and_connect_and_audits_what_it_refuses() {
    for project in Project::for_each_user() {
        let port = web::echo_server();
        let project = with_stand_in_resolver(project).set(&format!(
            "sandbox.network=['named.test', '*.below.test', 'inner.test', '127.0.0.1:{port}']"
        ));
        let mut client = project.start();
        let plain = client.run(&format!(
            "curl -sf -H 'Host: other.test' http://named.test:{port}/a?b"
        ));
        assert_has(
            plain.ok(),
            &["GET /a?b HTTP/1.1", &format!("named.test:{port}")],
        );
        assert_has(
            client
                .run(&format!(
                    "curl -sf --proxytunnel http://a.below.test:{port}/c"
                ))
                .ok(),
            &["GET /c"],
        );
        for (flag, host, why) in [
            ("", "other.test", "not granted"),
            ("-p", "below.test", "not granted"),
            ("", "inner.test", "private address"),
        ] {
            assert_has(
                client
                    .run(&format!("curl -sf {flag} http://{host}:{port}/"))
                    .failed()
                    .notes(),
                &[host, why, "sandbox.network"],
            );
        }
        let refusals: Vec<_> = client
            .records()
            .into_iter()
            .filter(|record| record["event"] == "shell_network_audit")
            .collect();
        assert!(
            refusals.len() == 3
                && refusals[0]["host"] == "other.test"
                && schema_validator("audit").is_valid(&refusals[0])
        );
    }
}

#[test]
fn a_star_opens_no_private_address_by_name_or_by_number() {
    let port = web::echo_server();
    let project = with_stand_in_resolver(Project::new()).set("sandbox.network=['*']");
    let mut client = project.start();
    for host in ["named.test", "localhost", "127.0.0.1", "[::ffff:127.0.0.1]"] {
        assert_has(
            client
                .run(&format!("curl -sf --noproxy '' http://{host}:{port}/"))
                .failed()
                .notes(),
            &["private address"],
        );
    }
    project
        .start_unfenced()
        .run(&format!("curl -sf http://named.test:{port}/"))
        .ok();
}

#[test]
fn headers_that_are_about_one_connection_go_no_further() {
    let port = web::echo_server();
    let project = with_stand_in_resolver(Project::new()).set(&format!(
        "sandbox.network=['named.test', '127.0.0.1:{port}']"
    ));
    let headers = "-H 'Connection: X-Hop' -H 'X-Hop: 1' -H 'Keep-Alive: 5' -H 'X-Kept: 1'";
    let reply = project
        .start()
        .run(&format!("curl -sf {headers} http://named.test:{port}/"));
    assert!(
        reply.ok().contains("X-Kept")
            && !reply.ok().contains("X-Hop")
            && !reply.ok().contains("Keep-Alive")
    );
}

#[test]
fn the_servers_own_proxy_is_used_with_its_login_which_no_command_sees() {
    // It answers in the place of every host.
    let upstream = web::echo_server();
    let project = with_stand_in_resolver(Project::new())
        .set("sandbox.network=['*', 'intranet']")
        .env(
            "http_proxy",
            format!("http://me:p%40ssword-of-owner@127.0.0.1:{upstream}"),
        )
        .env("HTTPS_PROXY", "socks5://127.0.0.1:1")
        .env("NO_PROXY", "a.test, *.direct.test");
    let mut client = project.start();
    for host in ["outside.test", "intranet"] {
        let reply = client.sh(&format!("env; curl -sf http://{host}/a"));
        assert_has(
            reply.ok(),
            &[
                &format!("GET http://{host}:80/a"),
                "authorization: Basic ****",
            ],
        );
        assert!(!reply.ok().contains("ssword") && !reply.ok().contains("bWU6"));
    }
    assert_has(
        client.run("curl -s http://b.direct.test/").ok(),
        &["failed to lookup"],
    );
    for (url, why) in [
        ("http://wiki", "private"),
        ("http://named.test", "private"),
        ("https://outside.test", "only an http://"),
    ] {
        assert_has(
            client.run(&format!("curl -sf {url}")).failed().notes(),
            &[why],
        );
    }
}

#[test]
fn host_lifts_the_network_fence_and_no_other() {
    for project in [
        Project::new(),
        Project::ordinary(),
        Project::new().on(Host::NoNamespaces(99)),
    ] {
        let project = project.with_shell().set("sandbox.network=['host']");
        project.write("../x", "");
        let mut client = project.start();
        client
            .sh(&format!("curl -sf 127.0.0.1:{}", web::echo_server()))
            .ok();
        client.sh("cat ../x").failed();
    }
}

#[test]
fn a_stage_cannot_borrow_the_network_of_another() {
    let port = web::echo_server();
    let rule = format!(
        "[[rules]]\ncommand = ['curl']\ndecision = 'allow'\nsandbox = {{ network = ['localhost:{port}'] }}"
    );
    let project = Project::new().with_shell().policy(&rule);
    let reply = project.start().run(&format!(
        "curl -sf localhost:{port} | sh -c 'cat; curl -sf localhost:{port}'"
    ));
    assert_eq!(
        (
            &reply["stageExitCodes"],
            reply.field("stdout").matches("echo").count()
        ),
        (&json!([0, 7]), 1)
    );
}
