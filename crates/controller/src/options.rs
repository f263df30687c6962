//! The command line.

use std::{
    io::{IsTerminal, stderr},
    net::SocketAddr,
};

use berth_api::loops::Loop;
use berth_rules::{servicelb, validation};
use clap::{ArgAction, Parser, ValueEnum};
use tracing_subscriber::EnvFilter;

/// Rescues pods blocked by a taint, relocates agents and gates DaemonSet rollouts.
///
/// It finds its cluster as kubectl does: by KUBECONFIG, ~/.kube/config, or its pod's service account.
/// RUST_LOG sets the log level.
#[derive(Debug, Parser)]
#[command(name = "berth-controller", version)]
pub struct Options {
    /// Act only while holding the Lease berth-controller in the controller's namespace
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub(crate) leader_elect: bool,

    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:8080", value_parser = address)]
    pub(crate) listen: SocketAddr,

    /// Log each action and send it as a server-side dry run. Takes no Lease, and stores nothing
    #[arg(long)]
    pub(crate) dry_run: bool,

    /// The loops to run
    #[arg(long, value_delimiter = ',', default_value = "rescue,colocation,rollout,servicelb", value_parser = job)]
    pub(crate) loops: Vec<Loop>,

    /// Where k3s keeps its ServiceLB DaemonSets
    #[arg(long, value_name = "NAME", default_value = servicelb::DEFAULT_NAMESPACE, value_parser = namespace)]
    pub(crate) servicelb_namespace: String,

    /// How log lines are written
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Options {
    /// Sends the log to stderr.
    pub fn start_logging(&self) {
        // The client warns at each retry of what the controller has said once already.
        let wanted = std::env::var(EnvFilter::DEFAULT_ENV).unwrap_or_default();
        let filter = EnvFilter::new(format!("info,kube_client=error,kube_runtime=error,{wanted}"));
        let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr).with_target(false);
        match self.log_format {
            LogFormat::Text => log.with_ansi(stderr().is_terminal()).init(),
            LogFormat::Json => log.json().flatten_event(true).with_span_list(false).init(),
        }
    }

    pub(crate) fn holds_elections(&self) -> bool {
        self.leader_elect && !self.dry_run
    }
}

/// Takes `:8080` too, as Go programs do.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let host = if text.starts_with(':') { "0.0.0.0" } else { "" };
    format!("{host}{text}").parse().map_err(|_| "give an IP address and a port, such as 127.0.0.1:8080")
}

fn job(name: &str) -> Result<Loop, String> {
    let found = Loop::ALL.into_iter().find(|job| job.name() == name.trim());
    found.ok_or_else(|| format!("use any of {}", Loop::ALL.map(Loop::name).join(", ")))
}

fn namespace(name: &str) -> Result<String, berth_rules::Problem> {
    validation::namespace_name(name).map(|()| name.to_owned())
}
