//! Any `--tool` blocks give tools or an error.

#![no_main]

use shellfence::host::Host;
use shellfence::policy::template::Template;

libfuzzer_sys::fuzz_target!(|text: &str| {
    // `@FILE` would read whatever file the fuzzer names.
    let words: Vec<_> = ["--tool"]
        .into_iter()
        .chain(text.split(' '))
        .map(|word| word.replace('@', ""))
        .collect();
    let Ok(blocks) = shellfence::cli::tool_flags::parse(&words, "/nowhere".as_ref()) else {
        return;
    };
    for (name, tool) in blocks.layer.unwrap().config.tools.0 {
        let _ = Template::compile(&name, tool)
            .map(|template| template.plan(Default::default(), "/nowhere".as_ref(), &Host));
    }
});
