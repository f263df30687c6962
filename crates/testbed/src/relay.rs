//! A TCP relay in front of the proxy, which can go silent as a hung load balancer does: no bytes, and no reset.

use std::{net::SocketAddr, path::PathBuf};

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

use crate::controller_env::ControllerEnv;

pub struct Relay {
    /// Leads through the relay.
    pub kubeconfig: PathBuf,
    /// Each change silences the open connections. It holds whether new ones are silent too.
    silence: watch::Sender<bool>,
    _server: JoinSet<()>,
}

impl ControllerEnv {
    pub async fn relay(&self) -> Relay {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("binding the relay");
        let url = format!("http://{}", listener.local_addr().expect("an address"));
        let (silence, upstream) = (watch::Sender::new(false), self.proxy.address);
        let (mut server, sender) = (JoinSet::new(), silence.clone());
        server.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(carry(client, upstream, sender.subscribe()));
            }
        });
        Relay { kubeconfig: self.plane.kubeconfig_through(&url, &self.release.token), silence, _server: server }
    }
}

impl Relay {
    /// New connections work.
    pub fn silence_open_connections(&self) {
        self.silence.send_replace(false);
    }

    /// Open connections work, since they are not told.
    pub fn silence_new_connections(&self) {
        self.silence.send_if_modified(|are_new_silent| {
            *are_new_silent = true;
            false
        });
    }

    pub fn silence_all_connections(&self) {
        self.silence.send_replace(true);
    }
}

async fn carry(mut client: TcpStream, upstream: SocketAddr, mut silence: watch::Receiver<bool>) {
    let mut server = TcpStream::connect(upstream).await.expect("reaching the proxy");
    if !*silence.borrow_and_update() {
        tokio::select! {
            _ = copy_bidirectional(&mut client, &mut server) => return,
            _ = silence.changed() => {}
        }
    }
    std::future::pending().await
}
