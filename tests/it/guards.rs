//! The built-in guards: what they refuse, and the look-alikes that they let through.

use crate::support::*;

const ESCAPES: &str = r#"
find . -exec id ;
find . -execdir id ;
find . -name x -ok id ;
find -- . -okdir id ;
gfind . -fprintf out %p
find . -fls out
awk 'BEGIN{system("id")}'
gawk 'BEGIN { system ("id") }'
mawk '{print | "sh"}'
awk '{print "a;" > "out"}'
awk '{printf "%s", $1 >> "out"}'
awk '{print /"/ | "sh"}'
awk 'BEGIN{"id" | getline x}'
awk 'BEGIN{getline x < "/etc/passwd"}'
gawk '@load "filefuncs"'
gawk 'BEGIN{f="system"; @f("id")}'
awk -f prog.awk
awk -F: -bf prog.awk
gawk --fil=prog.awk
gawk -W source=x
gawk -Wexec prog
gawk -v a=1 -i inplace 1
tar -I sh -cf a.tar .
tar -czIsh -f a.tar .
tar cIf sh a.tar .
tar cf -- -Ish .
tar -xf a.tar --to-command=sh
tar -xf a.tar --to-com sh
gtar cf a.tar . --checkpoint-action=exec=sh
tar --checkpoint-a=exec=sh -cf a.tar .
tar -cF sh -f a.tar .
tar --rsh-command=sh -cf h:a .
bsdtar -W use-compress-program=sh -cf a.tar .
bsdtar -s -f -Ish -c .
sort -o out in
sort in -ruo out
sort --out=x in
gsort --compress-prog sh in
sort --files0-from=list
sort -T /tmp in
rg --pre sh x
rg -i --pre=sh x
rg --hostname-bin sh x
fd -Hx sh
split --filter=sh big
git -c core.pager=sh log
git -C dir -ccore.pager=sh log
git --unknown x -c a.b=c status
git --config-env=core.pager=X log
git --exec-path=. status
git config core.fsmonitor sh
git config --global alias.x '!sh'
git config core.fsmonitor sh --get
git config core.pager get
git config --get --no-get core.pager sh
git config set core.pager sh
git config --edit
git fetch --upload-pack=sh origin
git fetch --upl sh origin
git push --receive-pack=sh origin
git push --exec=sh origin
git archive --exe=sh --remote=x
git clone -u sh url
git clone -qc core.pager=sh url
git clone --conf core.pager=sh url
git clone ext::sh dir
git grep -Osh x
git grep -c -Osh x
git grep --open-files=sh x
git rebase -x sh main
git rebase main -ix sh
git rebase --ex sh
git bisect run sh
git filter-branch --tree-filter sh
git submodule --quiet foreach sh
git difftool -x sh
git send-email --to-cmd=sh p
git send-email -TO-CMD sh p
git send-email +sendmail=sh p
git send-email --subject --no-identity --cc-cmd=sh p
git send-email --smtp-server=/bin/sh p
git send-email --smtp-server /bin/sh p
"#;

const LOOK_ALIKES: &str = r#"
find . -executable
find . -name -exec
awk 'NR>1 {print $1}'
awk -F'|' '$1>5 || $2<3 {print $1 "|" $2}'
awk '/system|kernel/ {n++} END {print n}' -
awk -v limit='a>b' '{print $1} $2>3 {n++}'
tar -czf a.tar -C dir .
tar cf -I.tar .
tar --checkpoint=10 -xf a.tar
tar -cf a.tar -- -I
sort -t o -k 2 in
sort -- -o
sort --check in
rg --pre-glob '*.pdf' x
rg -e --pre
rg --pretty x
git config --get user.name
git config user.email
git config --global --list
git -C config status
git commit -m --exec
git commit -c HEAD
git log -c --grep filter-branch
git grep -e -O
git grep -c x
git rebase -Xours main
git bisect start
git clone -b u url
git send-email --to a@example.com --smtp-server mail.example.com p
sha256sum x
"#;

const LAUNCHERS: &str = "sh bash zsh fish csh ksh python python3 perl ruby node php lua env chroot ex flock gdb ionice less man more \
    mysql nice nohup pg psql rsync script sed setsid sqlite3 ssh stdbuf taskset time timeout unshare vi view vim watch xargs zip \
    setarch strace valgrind deno bun python2 python3.12 python3.13t pypy3 perl5.36.0 lua5.4 php8.2 ruby3.1 nodejs dash ksh93 \
    busybox sudo gsed vim.basic ld-linux-x86-64.so.2";

/// With an empty PATH nothing can run, so a call ends as a refusal or as a missing program.
fn judge(lines: &[&str], variable: &str) -> Vec<Reply> {
    let programs: Vec<_> = lines.iter().map(|line| words(line).remove(0)).collect();
    let project = Project::new()
        .env(variable, programs.join(","))
        .env("MCP_SHELL_SAFE_PATH", "/nowhere");
    let mut client = project.start();
    lines.iter().map(|line| client.run(line)).collect()
}

#[test]
fn launchers_and_escapes_are_refused_until_allow_code_lifts_the_guards() {
    let lines: Vec<_> = ESCAPES
        .trim()
        .lines()
        .chain(LAUNCHERS.split_whitespace())
        .collect();
    for (line, reply) in lines.iter().zip(judge(&lines, "ALLOW_COMMANDS")) {
        assert!(
            reply.text().contains("built-in guard") && reply.text().contains("allow_code"),
            "{line}: {reply:?}"
        );
    }
    for (line, reply) in lines.iter().zip(judge(&lines, "MCP_SHELL_ALLOW_CODE")) {
        assert_eq!(reply["outcome"], "process_error", "{line}: {reply:?}");
    }
}

#[test]
fn harmless_look_alikes_pass() {
    let lines: Vec<_> = LOOK_ALIKES.trim().lines().collect();
    for (line, reply) in lines.iter().zip(judge(&lines, "ALLOW_COMMANDS")) {
        assert_eq!(reply["outcome"], "process_error", "{line}: {reply:?}");
    }
}

#[test]
fn a_program_that_is_always_refused_is_not_advertised() {
    let project = Project::allowing("ls,python3,xargs");
    assert!(
        project.start().tools()[0]["description"]
            .as_str()
            .unwrap()
            .ends_with("Allowed: ls")
    );
}

#[test]
fn a_link_to_a_launcher_is_guarded_under_any_name() {
    let project = Project::allowing("harmless").set("env.extra_path=['../bin']");
    project.mkdir("../bin").link("/bin/sh", "../bin/harmless");
    project
        .start()
        .run("harmless -c id")
        .rejected(&["is a shell"]);
}

#[test]
fn a_name_covers_the_program_on_the_path_and_none_that_the_client_wrote() {
    let project = Project::allowing("ls,tool,./named").set("env.extra_path=['bin']");
    project
        .script("ls", "echo planted")
        .script("bin/tool", "echo planted")
        .script("named", "echo named")
        .mkdir("sub");
    project.link("/usr/bin/id", "sub/ls");
    let mut client = project.start();
    client.run("./ls").rejected(&["not allowed", "by its path"]);
    client.run("sub/ls").rejected(&["not allowed"]);
    client
        .run("tool")
        .rejected(&["which commands can rewrite", "allow_code"]);
    assert_eq!(client.run("/usr/bin/ls named").ok(), "named\n");
    assert_eq!(
        client
            .execute(json!({ "command": ["../named"], "directory": "sub" }))
            .ok(),
        "named\n"
    );
    assert_eq!(
        project
            .env("MCP_SHELL_ALLOW_CODE", "tool")
            .start()
            .run("tool")
            .ok(),
        "planted\n"
    );
}

#[test]
fn awk_is_guarded_whatever_white_space_it_is_given() {
    let project = Project::allowing("awk");
    let mut client = project.start();
    for program in ["BEGIN{system\x0c(\"id\")}", "BEGIN{\"id\"|\x0bgetline x}"] {
        client
            .execute(json!({ "command": ["awk", program] }))
            .rejected(&["runs a command"]);
    }
}
