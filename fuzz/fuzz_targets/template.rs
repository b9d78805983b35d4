//! A value stays inside its argument, and never becomes an option.

#![no_main]

use shellfence::config::{Tool, Words};
use shellfence::host::Host;
use shellfence::policy::template::Template;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (item, value) = text.split_once('\n').unwrap_or((text, ""));
    let tool = Tool {
        exec: vec![Words::One("echo".into()), Words::One(item.into())],
        ..Tool::default()
    };
    let Ok(template) = Template::compile("t", tool) else {
        return;
    };
    let fields = template.input_schema()["properties"]
        .as_object()
        .unwrap()
        .keys();
    let Ok(plan) = template.plan(
        fields.map(|field| (field.clone(), value.into())).collect(),
        "/".as_ref(),
        &Host,
    ) else {
        return;
    };
    let argv = &plan.steps[0].stages[0].argv;
    assert_eq!(argv.len(), 2);
    let after_dashes = argv[1].strip_prefix("--").or(argv[1].strip_prefix('-'));
    assert!(
        !item.starts_with('{')
            || !after_dashes.is_some_and(|rest| rest.starts_with(char::is_alphanumeric))
    );
});
