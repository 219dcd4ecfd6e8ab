//! Private brokers on free loopback ports, which a test can stop, kill and start again.

use std::{
    io::Write,
    net::TcpStream,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::OnceLock,
    time::{Duration, Instant},
};

use crate::{
    certificate,
    server::{KEEPER, free_ports},
};

/// Every broker wants [`Broker::USER`] and [`Broker::PASSWORD`], and takes messages of up to 1 MiB.
pub struct Broker {
    pub port: u16,
    /// With a certificate for `localhost`.
    pub tls_port: u16,
    directory: PathBuf,
    script: String,
    keeper: Option<Child>,
}

impl Broker {
    pub const USER: &str = "outpour";
    pub const PASSWORD: &str = "broker-password-4711";

    pub fn redis() -> Self {
        let config = "bind 127.0.0.1\nport {port}\ntls-port {tls_port}\ntls-cert-file {pem}\ntls-key-file {key}\ntls-auth-clients no
            user default off\nuser {user} on >{password} ~* +@all\nuser limited on >{password} ~* +@all -@dangerous\nproto-max-bulk-len 1mb
            save \"\"\nappendonly yes\nappendfsync always";
        Self::new(config, "exec redis-server server.conf")
    }

    /// Both ports are the same: it takes clients with and without TLS.
    pub fn nats() -> Self {
        let config = "listen: 127.0.0.1:{port}\njetstream { store_dir: data }\nauthorization { users: [{ user: {user}, password: \"{password}\", permissions: { publish: { deny: \"events.Denied\" } } }] }
            tls { cert_file: \"{pem}\", key_file: \"{key}\" }\nallow_non_tls: true";
        let mut broker = Self::new(config, "PATH=$PATH:/usr/sbin exec nats-server -c server.conf");
        broker.tls_port = broker.port;
        broker
    }

    /// One that wants this login instead, as its `authorization` block has it.
    pub fn nats_wanting(login: &str) -> Self {
        let config = format!("listen: 127.0.0.1:{{port}}\nauthorization {{ {login} }}");
        Self::new(&config, "PATH=$PATH:/usr/sbin exec nats-server -c server.conf")
    }

    pub fn rabbitmq() -> Self {
        let config = "listeners.tcp.1 = 127.0.0.1:{port}\nlisteners.ssl.1 = 127.0.0.1:{tls_port}
            ssl_options.certfile = {pem}\nssl_options.keyfile = {key}\ndefault_user = {user}\ndefault_pass = {password}
            max_message_size = 1048576\ndistribution.listener.interface = 127.0.0.1\nlog.console = true";
        let [names, nodes] = free_ports();
        let script = format!(
            "export HOME=$PWD ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT={names} RABBITMQ_DIST_PORT={nodes} RUNNING_UNDER_SYSTEMD=true \
               RABBITMQ_NODENAME=rabbit@localhost RABBITMQ_CONF_ENV_FILE=/dev/null RABBITMQ_CONFIG_FILE=$PWD/server.conf \
               RABBITMQ_MNESIA_BASE=$PWD/data RABBITMQ_LOG_BASE=$PWD RABBITMQ_ENABLED_PLUGINS_FILE=$PWD/plugins \
               PATH=/usr/lib/rabbitmq/bin:$PATH
             (trap '' TERM; exec epmd) & until epmd -names; do sleep 0.05; done; exec rabbitmq-server"
        );
        Self::new(config, &script)
    }

    /// It takes seconds to start, so the tests that don't stop it share one.
    pub fn shared_rabbitmq() -> &'static Self {
        static SHARED: OnceLock<Broker> = OnceLock::new();
        SHARED.get_or_init(Self::rabbitmq)
    }

    fn new(config: &str, script: &str) -> Self {
        let [port, tls_port] = free_ports();
        let directory = certificate(&format!("broker-{port}"));
        std::fs::create_dir_all(&directory).unwrap();
        let path = |name| certificate(name).display().to_string();
        let values = [
            ("{port}", port.to_string()),
            ("{tls_port}", tls_port.to_string()),
            ("{pem}", path("localhost.pem")),
            ("{key}", path("localhost.key")),
            ("{user}", Self::USER.into()),
            ("{password}", Self::PASSWORD.into()),
        ];
        let config = values.iter().fold(config.to_owned(), |config, (name, value)| config.replace(name, value));
        std::fs::write(
            directory.join("server.conf"),
            config.lines().map(|line| line.trim().to_owned() + "\n").collect::<String>(),
        )
        .unwrap();
        let mut broker = Self { port, tls_port, directory, script: script.into(), keeper: None };
        broker.start();
        broker
    }

    pub fn url(scheme: &str, port: u16) -> String {
        format!("{scheme}://{}:{}@localhost:{port}", Self::USER, Self::PASSWORD)
    }

    /// Returns once it listens. It has the data that it had before.
    pub fn start(&mut self) {
        let mut keeper = Command::new("bash");
        keeper.args(["-c", KEEPER, "keeper", &self.script]).current_dir(&self.directory);
        self.keeper = Some(keeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        let started = Instant::now();
        while TcpStream::connect(("127.0.0.1", self.port)).is_err() {
            let log = || std::fs::read_to_string(self.directory.join("server.log")).unwrap_or_default();
            assert!(
                started.elapsed() < crate::PATIENCE && !log().contains("command not found"),
                "the broker didn't start: {}",
                log()
            );
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Runs `rabbitmqctl` on a RabbitMQ.
    pub fn control(&self, arguments: &str) {
        let script = format!("{}\nrabbitmqctl {arguments}", self.script.lines().next().unwrap());
        let output = Command::new("bash").args(["-c", &script]).current_dir(&self.directory).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    /// With `TERM` or `KILL`. Returns once it has gone.
    pub fn stop(&mut self, signal: &str) {
        if let Some(mut keeper) = self.keeper.take() {
            writeln!(keeper.stdin.take().unwrap(), "{signal}").unwrap();
            keeper.wait().unwrap();
        }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.stop("KILL");
        let _ = std::fs::remove_dir_all(&self.directory);
    }
}
