# Each entry is one check, as scenario:check, so the rest of its scenario still has to pass.
# A comment gives the reason for the entries below it.
server:
  # The server offers no prompts and does not declare them, so it answers "method not found".
  - prompts-list:prompts-list
  - prompts-get-simple:prompts-get-simple
  - prompts-get-with-args:prompts-get-with-args
  - prompts-get-embedded-resource:prompts-get-embedded-resource
  - prompts-get-with-image:prompts-get-with-image
  - caching:sep-2549-prompts-list-caching-hints
  - input-required-result-non-tool-request:sep-2322-non-tool-incomplete

  # Likewise resources.
  - resources-list:resources-list
  - resources-read-text:resources-read-text
  - resources-read-binary:resources-read-binary
  - resources-templates-read:resources-templates-read
  - resources-subscribe:resources-subscribe
  - resources-unsubscribe:resources-unsubscribe
  - sep-2164-resource-not-found:sep-2164-error-code
  - sep-2164-resource-not-found:sep-2164-data-uri
  - caching:sep-2549-resources-list-caching-hints
  - caching:sep-2549-resources-templates-list-caching-hints

  # Likewise completions and logging.
  - completion-complete:completion-complete
  - logging-set-level:logging-set-level
  - tools-call-with-logging:tools-call-with-logging

  # A command's output is returned as text, never as an image, a sound or a resource.
  - tools-call-image:tools-call-image
  - tools-call-audio:tools-call-audio
  - tools-call-embedded-resource:tools-call-embedded-resource
  - tools-call-mixed-content:tools-call-mixed-content

  # The server never asks a client for sampling or roots, and each of these needs a tool that does.
  - tools-call-sampling:tools-call-sampling
  - input-required-result-basic-sampling:sep-2322-sampling-incomplete
  - input-required-result-basic-list-roots:sep-2322-list-roots-incomplete
  - input-required-result-multiple-input-requests:sep-2322-multiple-inputs-incomplete
  - input-required-result-capability-check:sep-2322-respect-client-capabilities
  - server-stateless:sep-2575-server-rejects-undeclared-capability
  - server-stateless:sep-2575-missing-capability-http-400

  # The only question is an approval, whose one field is `decision`. These need other fields, or a name to echo.
  - elicitation-sep1034-defaults:elicitation-sep1034-general
  - elicitation-sep1330-enums:elicitation-sep1330-general
  - tasks-mrtr-composition:sep-2663-mrtr-synchronous-before-task-creation

  # An approval takes one round, and this needs two.
  - input-required-result-multi-round:sep-2322-multi-round-r1

  # The question's key is `approval`, and the check insists on its fixture's `user_name`.
  - input-required-result-basic-elicitation:sep-2322-elicitation-incomplete

  # The check answers a question that was never asked: it sends no `requestState`, so the server asks.
  - input-required-result-ignore-extra-params:sep-2322-ignore-unexpected-params

  # A template tool's schema is flat, so a policy cannot declare these keywords.
  - json-schema-2020-12:json-schema-2020-12-$defs
  - json-schema-2020-12:sep-2106-composition-keywords-preserved
  - json-schema-2020-12:sep-2106-conditional-keywords-preserved
  - json-schema-2020-12:sep-2106-anchor-keyword-preserved

  # Nor can it mark a field with `x-mcp-header`.
  - http-custom-header-server-validation:sep-2243-server-no-xmcp-tool
  - http-custom-header-server-validation:sep-2243-server-decode-base64
  - http-custom-header-server-validation:sep-2243-server-validate-param-match
  - http-custom-header-server-validation:sep-2243-server-reject-invalid-param-chars
  - http-custom-header-server-validation:sep-2243-server-reject-param-mismatch

  # Approval comes before a task exists, so a task never waits for input.
  # The scenario's check that an update resumes a task passes only because the stand-in ends by itself.
  - tasks-mrtr-input:sep-2663-tasks-get-status-input-required
  - tasks-mrtr-input:tasks-mrtr-partial-fulfillment

  # A task is `failed` only when its server died under it, which no tool can bring about.
  - tasks-lifecycle:sep-2663-tasks-get-status-failed

  # No tool requires tasks: a client without the extension gets the plain result.
  - tasks-required-task-error:sep-2663-server-returns-missing-capability-when-required
