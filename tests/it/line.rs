//! `line`: shell syntax without a shell.

use proptest::prelude::*;
use proptest::sample::select;

use crate::support::*;

fn project() -> Project {
    let project =
        Project::allowing("printf,echo,cat,true,false,pwd,ls,touch,mkdir,printenv,sort,wc");
    for file in ["a.txt", "b.txt", "c d.rs", ".dot", "sub/e.txt"] {
        project.write(file, format!("{file}\n"));
    }
    project
}

#[test]
fn the_common_forms_do_what_a_shell_would() {
    let project = project().env("MCP_SHELL_CHILD_ENV_ALLOWLIST", "LANG");
    let mut client = project.start();
    let cases = [
        (
            r#"printf '[%s]' 'a b' "c\"d" e\ f '' '|' $'x\ty' 'it'\''s' "5$" HEAD@{1} {}"#,
            "[a b][c\"d][e f][][|][x\ty][it's][5$][HEAD@{1}][{}]".into(),
        ),
        (
            "false || echo a && echo b; echo c # comment\necho d",
            "a\nb\nc\nd\n".into(),
        ),
        ("echo a>o;echo b>>o;cat<o|sort -r", "b\na\n".into()),
        (
            "cat absent &>o; wc -l <o; cat absent |& wc -l; echo x >&2",
            "1\n1\n".into(),
        ),
        (
            "cat <<'E' >o\n$HOME `x` (\nE\ncat o; cat <<-E\n\tplain\n\tE",
            "$HOME `x` (\nplain\n".into(),
        ),
        ("cat <<< 'a b'", "a b\n".into()),
        (
            "echo *.txt */*.txt ?\\ d.* [!a].txt '*' none* .d*",
            "a.txt b.txt sub/e.txt c d.rs b.txt * none* .dot\n".into(),
        ),
        (
            "echo ~/x '~'",
            format!("{}/x ~\n", project.home().display()),
        ),
        ("cd sub && echo * > ../o; cd ..; cat o", "e.txt\n".into()),
        (
            "mkdir new && cd new && pwd",
            format!("{}\n", project.path("new").display()),
        ),
        ("LANG='a b' printenv LANG", "a b\n".into()),
    ];
    for (line, output) in cases {
        assert_eq!(client.line(line).ok(), output, "{line}");
    }
}

#[test]
fn anything_else_refuses_the_whole_line_and_says_what_to_write() {
    let project = project().env("MCP_SHELL_CHILD_ENV_ALLOWLIST", "HOME");
    let mut client = project.start();
    let cases = [
        ("echo $HOME", "Write the value itself"),
        ("echo \"$(pwd)\"", "another call"),
        ("echo `pwd`", "another call"),
        ("cat <<'' \\", "backslash"),
        ("echo \"$(cat <<'EOF'\nx\nEOF\n)\"", "-F - <<'EOF'"),
        ("echo 44444444444444<a", "no descriptor"),
        ("echo ~44444444444444444444444", "needs a shell"),
        ("$(<< <${a}:B", "needs a shell"),
        ("source .venv/bin/activate", "uses `.venv`"),
        ("echo $((1))", "Write the value"),
        ("(echo a)", "Subshells"),
        ("cat <(echo a)", "Subshells"),
        ("for f in a; do echo; done", "a call for each"),
        ("if true; then true; fi", "`&&`"),
        ("{ echo; }", "not supported"),
        ("! true", "not supported"),
        ("true &", "background"),
        ("echo {a,b}", "Write the words out"),
        ("cat <<E\n$HOME\nE", "<<'EOF'"),
        ("export A=1", "NAME=value COMMAND"),
        ("A=1", "NAME=value COMMAND"),
        ("A=1 true", "env.pass"),
        ("HOME=. true", "cannot set"),
        ("echo 3>x", "not supported"),
        ("echo 'open", "quotes"),
        ("false || cd sub; ls", "Put `cd` first"),
        ("ca? a.txt", "Name the program"),
        ("echo > *.txt", "one exact file"),
        ("rm a.txt", "not allowed"),
    ];
    for (line, advice) in cases {
        client
            .line(&format!("touch made; {line}"))
            .rejected(&[advice]);
        assert!(!project.has("made"), "{line}");
    }
}

#[test]
fn a_failed_cd_ends_the_line() {
    let project = project();
    project
        .start()
        .line("cd absent; touch made")
        .rejected(&["absent"]);
    assert!(!project.has("made"));
}

#[test]
fn rules_judge_the_expanded_words_and_a_match_is_never_an_option() {
    let project =
        project().policy("[[rules]]\ncommand = ['cat']\nargs = ['b.txt']\ndecision = 'deny'");
    project.write("-rf.x", "");
    let mut client = project.start();
    client.line("cat *.txt").rejected(&["Denied"]);
    assert_eq!(client.line("echo *.x").ok(), "./-rf.x\n");
    let changed = client.line("touch z.x && echo *.x");
    assert_eq!(changed["outcome"], "process_error");
    assert_has(changed.text(), &["changed what `*.x` matches"]);
}

#[test]
fn globs_see_only_what_the_sandbox_would() {
    let project = project().set("sandbox.hide=['sub/']");
    project.write("../home/private", "");
    assert_eq!(
        project.start().line("echo sub/* ../home/*").ok(),
        "sub/* ../home/*\n"
    );
    assert_eq!(
        project.start_unfenced().line("echo sub/* ../home/*").ok(),
        "sub/e.txt ../home/private\n"
    );
}

#[test]
fn size_and_nesting_are_bounded() {
    let project = project();
    let mut client = project.start();
    let nested = [
        "$(", "${a:-", "(", "{ ", "\"$(", "$((", "$[", "if ", "a[", "`",
    ]
    .into_iter()
    .flat_map(|opener| [150, 100_000].map(|depth| opener.repeat(depth)));
    let closed = [
        ("$(", ")"),
        ("${a:-", "}"),
        ("a[", "]"),
        ("$((", "))"),
        ("a=$(", ")"),
        ("a=\"${a:-", "}\""),
    ]
    .map(|(open, close)| open.repeat(150) + &close.repeat(150) + "=1");
    for line in nested
        .chain(closed)
        .chain(["echo ".repeat(300_000), "true;".repeat(2000)])
    {
        client.line(&line).rejected(&[]);
    }
    let document = "a line of (text) with $dollars\n".repeat(30_000);
    assert_eq!(
        client.line(&format!("wc -c <<'E'\n{document}E")).ok(),
        format!("{}\n", document.len())
    );
}

#[test]
fn what_is_accepted_means_the_same_as_in_bash() {
    let pieces = [
        "a", "b.txt", " ", " ", "'", "'x y'", "\"", "\"p q\"", "\\", "\\ ", "*", "?", "[ab]", "[",
        "]", "[!a]", ".", "/", "sub", "~", "=", "#", "$", "{", "}", ",", "''", "\"\\\"\"",
        "\"\\a\"", "é", "$'\\n'", "\\\n", "!", "-", ":", "\"$\"", "\"'\"",
    ];
    let words = prop::collection::vec(select(pieces.to_vec()), 0..7)
        .prop_map(|pieces| format!("printf '<%s>' {}", pieces.concat()));
    let joints = select(vec![
        " ; ",
        " && ",
        " || ",
        " | cat; ",
        " && false || ",
        "\n",
        " >o; cat o; ",
        " 2>&1 |sort&&",
    ]);
    let project = project()
        .env("MCP_SHELL_ALLOW_CODE", "bash")
        .env("LC_ALL", "C.UTF-8")
        .env("MCP_SHELL_CHILD_ENV_ALLOWLIST", "HOME,LC_ALL");
    project.write("o", "");
    let (client, accepted) = (
        std::cell::RefCell::new(project.start()),
        std::cell::Cell::new(0),
    );
    let check = |(first, joint, second): (String, &str, String)| {
        let line = format!("{first}{joint}{second} z");
        let ours = client.borrow_mut().line(&line);
        if ours["outcome"] != "rejected" {
            accepted.set(accepted.get() + 1);
            let theirs = client
                .borrow_mut()
                .execute(json!({ "command": ["bash", "-c", line] }));
            prop_assert_eq!(
                (&ours["stdout"], &ours["exitCode"]),
                (&theirs["stdout"], &theirs["exitCode"]),
                "{}",
                line
            );
        }
        Ok(())
    };
    let cases = std::env::var("LINE_CASES").map_or(400, |cases| cases.parse().unwrap());
    seeded(cases)
        .run(&(words.clone(), joints, words), check)
        .unwrap();
    assert!(accepted.get() > cases / 3);
}

#[test]
fn a_flood_of_refused_globs_starts_few_cells() {
    let project = Project::allowing("true");
    let mut client = project.start();
    let calls: Vec<_> = (0..100)
        .map(|_| client.begin_call("shell_execute", json!({ "line": "refused /usr/*" })))
        .collect();
    calls
        .into_iter()
        .for_each(|id| _ = client.reply(id).rejected(&["not allowed"]));
    // Cells stay for ten seconds once they are idle.
    assert!(children_of(children_of(client.pid())[0]).len() <= 5);
}

#[test]
fn a_line_holds_4096_words_and_no_more() {
    let project = project();
    let mut client = project.start();
    for ending in ["", "\n"] {
        let of_words = |count: usize| format!("echo{}{ending}", " a".repeat(count - 1));
        assert_eq!(client.line(&of_words(4096)).ok().len(), 2 * 4095);
        client.line(&of_words(4097)).rejected(&["words"]);
    }
}

#[test]
fn a_glob_has_20000_matches_and_no_more() {
    let project = project();
    project.on_host("mkdir many; cd many; seq 20000 | xargs touch; touch .unmatched");
    let mut client = project.start();
    let lines = ["echo many/* | wc -w", "echo m*/* | wc -w"];
    for line in lines {
        assert_eq!(client.line(line).ok(), "20000\n");
    }
    // With nothing else in the folder, the match that is one too many is its last entry.
    project.on_host("mv many/.unmatched many/another");
    for line in lines {
        client.line(line).rejected(&["too many"]);
    }
}
