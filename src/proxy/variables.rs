//! Points a command's clients to the proxy.

use std::net::SocketAddr;

const STANDARD: [&str; 3] = ["http_proxy", "https_proxy", "all_proxy"];
/// These beat the proxy in a tool's own settings, which a command cannot reach.
const OF_TOOLS: [&str; 6] = [
    "npm_config_proxy",
    "npm_config_https_proxy",
    "YARN_HTTP_PROXY",
    "YARN_HTTPS_PROXY",
    "PIP_PROXY",
    "CARGO_HTTP_PROXY",
];
const LOOPBACK: &str = "localhost,127.0.0.1,::1";

pub fn variables(address: SocketAddr) -> Vec<(String, String)> {
    let url = format!("http://{address}");
    let standard = STANDARD.map(|name| (name, &*url));
    let mut variables = vec![("NODE_USE_ENV_PROXY".into(), "1".into())];
    for (name, value) in standard.into_iter().chain([("no_proxy", LOOPBACK)]) {
        variables.push((name.into(), value.into()));
        variables.push((name.to_uppercase(), value.into()));
    }
    variables.extend(OF_TOOLS.map(|name| (name.into(), url.clone())));
    variables
}
