use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use apogee_client::{Acknowledgement, Connection, Error, Filter, Outgoing, Pull};
use rustix::process::{Pid, Signal, kill_process};

/// The binary that `APOGEE_BIN` names, or else the one that Cargo built.
pub fn apogee() -> Command {
    Command::new(std::env::var_os("APOGEE_BIN").unwrap_or(env!("CARGO_BIN_EXE_apogee").into()))
}

/// `apogee serve` on ports that the system picks.
pub fn serve(data_dir: &Path, options: &[&str]) -> Command {
    let mut command = apogee();
    command
        .args(["serve", "--namesrv-port", "0", "--broker-port", "0", "--data-dir"])
        .arg(data_dir)
        .args(options);
    command
}

/// What a command that must fail says.
pub fn complaint(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

/// Killed when dropped.
pub struct Server {
    pub process: Child,
    pub name_server: String,
    pub broker: String,
    pub vip: String,
}

impl Server {
    pub fn start(data_dir: &Path, options: &[&str]) -> Self {
        Self::spawn(serve(data_dir, options).stderr(Stdio::null()))
    }

    /// Runs a command from [`serve`], and waits until it is ready.
    pub fn spawn(command: &mut Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines().map(Result::unwrap);
        let banner: Vec<_> = lines.take_while(|line| line != "Apogee is ready").collect();
        let words = banner.iter().flat_map(|line| line.split([' ', ',']));
        let mut addresses =
            words.filter(|word| word.parse::<std::net::SocketAddr>().is_ok()).map(String::from);
        let [name_server, broker, vip] =
            [(); 3].map(|()| addresses.next().expect("the server did not start"));
        Self { process, name_server, broker, vip }
    }

    pub async fn connect(&self) -> Connection {
        Connection::open(&self.broker).await.unwrap()
    }

    pub fn terminate(&mut self) -> ExitStatus {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
        self.process.wait().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

pub fn outgoing(topic: &str, queue: u32) -> Outgoing<'_> {
    Outgoing {
        group: "p",
        broker_name: "broker-a",
        topic,
        queue,
        properties: "",
        batch: false,
        transactional: false,
    }
}

pub fn pull(queue: u32, offset: u64) -> Pull<'static> {
    Pull {
        group: "g",
        topic: "t",
        queue,
        offset,
        max_messages: 256,
        filter: Filter::Tags("*"),
        wait: Duration::ZERO,
        commit: None,
    }
}

pub async fn send(
    connection: &mut Connection,
    message: Outgoing<'_>,
    body: &[u8],
) -> Result<Acknowledgement, Error> {
    connection.send(0, message, |out| out.extend_from_slice(body));
    connection.response(|response| response.acknowledgement()).await
}

/// The bodies in the next response, which must be a pull's.
pub async fn pulled(connection: &mut Connection) -> Vec<Vec<u8>> {
    connection
        .response(|response| {
            response.pulled()?.messages.map(|message| Ok(message?.body.bytes().to_vec())).collect()
        })
        .await
        .unwrap()
}

/// Every body in a queue of topic `t`.
pub async fn read_queue(connection: &mut Connection, queue: u32) -> Vec<Vec<u8>> {
    let mut bodies = Vec::new();
    loop {
        connection.pull(0, pull(queue, bodies.len() as u64));
        match pulled(connection).await {
            more if more.is_empty() => return bodies,
            more => bodies.extend(more),
        }
    }
}

/// The code and the remark of the next response.
pub async fn outcome(connection: &mut Connection) -> (i32, String) {
    connection.response(|response| Ok((response.header.code, response.header.remark().into()))).await.unwrap()
}
