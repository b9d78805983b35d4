//! The Dockerfile's image under real Docker. `tests/outside/kernels/run` has the machine for it.

use std::process::Command;

use crate::support::*;

const TOKEN: &str = "a-token-for-this-test-alone";

fn manifest(kind: &str) -> Value {
    let text = std::fs::read_to_string(repository_file("deploy/kubernetes.yaml")).unwrap();
    let mut documents = text
        .split("\n---\n")
        .map(|part| serde_yaml::from_str::<Value>(part).unwrap());
    documents.find(|document| document["kind"] == kind).unwrap()
}

/// The machine reaches no registry, so its own files stand in for the base image and the build.
fn build_image(project: &Project) {
    project.on_host(&format!(
        "systemctl start docker; docker import /base.tar base
         tar -cC $(dirname {0}) --transform 's|^|usr/local/bin/|' shellfence | docker import - binary
         mkdir ../context; DOCKER_BUILDKIT=1 docker build -qt shellfence -f {1} ../context \
             --build-arg BASE=base --build-arg BINARY=binary --build-arg PACKAGES=",
        project.binary(),
        repository_file("Dockerfile").display()
    ));
}

fn main_job(project: &Project) {
    #[expect(clippy::disallowed_methods, reason = "tests start the host's tools")]
    let mut docker = Command::new("docker");
    docker.args([
        "run",
        "--rm",
        "-i",
        "-v",
        &format!("{}:/workspace", project.workspace.display()),
        "shellfence",
    ]);
    let mut client = Client::start(docker, Era::Handshake, json!({}));
    let first = client.line("ls; cat tracked.txt");
    assert_eq!(first.notes(), "", "the fence is not whole");
    assert_has(first.ok(), &["policy.toml", "one"]);
    assert!(!client.line("cat .env").text().contains("hunter2"));
    for refused in [
        "echo >> policy.toml",
        "touch .git/hooks/pre-commit",
        "touch /home/agent/a",
        "echo > /dev/tcp/127.0.0.1/9",
    ] {
        client.sh(refused).failed();
    }
    assert_eq!(
        client.line("rm tracked.txt")["changes"]["deleted"],
        json!(["tracked.txt"])
    );
    let undo = json!({ "name": "file_changes", "arguments": { "action": "undo" } });
    assert_has(
        client.request("tools/call", undo).to_string(),
        &["is undone"],
    );
    client
        .line("echo two >> tracked.txt && git commit -qam second")
        .ok();
    assert!(client.finish().success());
    assert_eq!(
        project.on_host("git -c safe.directory='*' show HEAD:tracked.txt"),
        "one\ntwo\n"
    );
}

/// With the manifest's own arguments and policy, and Docker's words for its security context.
fn as_in_the_pod(project: &Project) {
    project.write(
        "../config/policy.toml",
        manifest("ConfigMap")["data"]["policy.toml"]
            .as_str()
            .unwrap(),
    );
    let container = &manifest("StatefulSet")["spec"]["template"]["spec"]["containers"][0];
    let arguments: Vec<_> = container["args"]
        .as_array()
        .unwrap()
        .iter()
        .map(|word| word.as_str().unwrap())
        .collect();
    let port = web::free_port();
    project.on_host(&format!(
        "docker run -d --name pod --read-only --cap-drop ALL --security-opt no-new-privileges --tmpfs /tmp -v /home/agent \
         -v $PWD:/workspace -v $PWD/../config:/etc/shellfence:ro -p 127.0.0.1:{port}:8080 -e MCP_SHELL_HTTP_TOKEN={TOKEN} shellfence {}",
        arguments.join(" ")
    ));
    let host = format!(
        "Host: {}",
        container["readinessProbe"]["httpGet"]["httpHeaders"][0]["value"]
            .as_str()
            .unwrap()
    );
    eventually("the pod is ready", || {
        web::fetch(port, "GET /healthz", std::slice::from_ref(&host), "").contains(" 200 ")
    });
    let call = json!({ "name": "shell_execute", "arguments": { "line": "echo new > new.txt" }, "_meta": meta(&json!({})) });
    let headers = [
        &*host,
        &format!("Authorization: Bearer {TOKEN}"),
        "Content-Type: application/json",
        "Accept: application/json, text/event-stream",
        "MCP-Protocol-Version: 2026-07-28",
        "Mcp-Method: tools/call",
        "Mcp-Name: shell_execute",
    ];
    let request = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call });
    assert_has(
        web::fetch(
            port,
            "POST /mcp",
            &headers.map(String::from),
            &request.to_string(),
        ),
        &["created new.txt"],
    );
    assert_eq!(
        project.on_host(
            "docker stop -t 60 pod > /dev/null; docker inspect -f '{{.State.ExitCode}}' pod"
        ),
        "0\n"
    );
}

#[test]
#[ignore = "needs Docker, and the test machine's base image"]
fn the_image_does_the_main_job_under_dockers_defaults_and_as_the_pod() {
    let project = Project::new().with_repository();
    build_image(&project);
    project.cli("init");
    project.write(".env", "KEY=hunter2\n");
    project.on_host(
        "git config user.name Owner; git config user.email owner@example.com; chown -R 1000:1000 .",
    );
    main_job(&project);
    as_in_the_pod(&project);
}
