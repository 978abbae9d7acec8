//! The real binary, as a server and as a command.

use std::{ops::Deref, os::unix::process::CommandExt, process::Command};

use rustix::process::Signal;
use tempfile::TempDir;

use super::{Api, Process, eventually, free_address, metric_of};

pub const BINARY: &str = env!("CARGO_BIN_EXE_livelist");

/// `program` with `args` split at spaces, and none of the settings of whoever runs the tests.
pub fn command(program: &str, args: &str) -> Command {
    let mut command = Command::new(program);
    command
        .args(args.split_whitespace())
        .env_clear()
        .envs(std::env::var("PATH").map(|path| ("PATH", path)));
    // The tests may be running in the background, or under nohup.
    let heed_signals = || {
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
            // SAFETY: the default action needs no handler.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Ok(())
    };
    // SAFETY: it makes only system calls, which is allowed between fork and exec.
    unsafe { command.pre_exec(heed_signals) };
    command
}

pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

pub async fn run(command: Command) -> Ran {
    let output = tokio::process::Command::from(command).kill_on_drop(true).output();
    let output = super::soon("the command", output).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
}

impl Ran {
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.err);
        self.out
    }

    pub fn without_warnings(self) -> Self {
        let lines = self.err.split_inclusive('\n').filter(|line| !line.starts_with("warning: "));
        Self { err: lines.collect(), ..self }
    }

    #[track_caller]
    pub fn fails_with(&self, text: &str) {
        assert_eq!((self.code, self.err.lines().count()), (Some(1), 1), "{}", self.err);
        assert!(self.err.contains(text), "{}", self.err);
    }
}

/// One server, which keeps its ports and its directory through restarts.
pub struct Node {
    pub grpc: String,
    pub http: String,
    pub dir: TempDir,
    pub flags: String,
    pub process: Option<Process>,
    api: Api,
}

impl Deref for Node {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Node {
    /// Not yet started.
    pub async fn new(flags: &str) -> Self {
        let grpc = free_address();
        let http = free_address();
        let dir = tempfile::tempdir().unwrap();
        Self {
            api: Api::new(&grpc, None).await,
            grpc,
            http,
            dir,
            flags: flags.into(),
            process: None,
        }
    }

    pub async fn start(flags: &str) -> Self {
        let mut node = Self::new(flags).await;
        node.up().await;
        node
    }

    pub fn serve_args(&self) -> String {
        let Self { grpc, http, dir, flags, .. } = self;
        format!(
            "serve --listen {grpc} --http-listen {http} --data-dir {} {flags}",
            dir.path().display()
        )
    }

    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().unwrap()
    }

    pub async fn up(&mut self) {
        self.up_by(command(BINARY, &self.serve_args())).await;
    }

    pub async fn up_by(&mut self, command: Command) {
        let process = self.process.insert(Process::spawn(command));
        eventually("the server to listen", async || {
            assert_eq!(process.exited(), None);
            process.output().contains("listening")
        })
        .await;
        self.api = Api::new(&self.grpc, None).await;
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub async fn stop(&mut self) {
        self.process().signal(Signal::TERM);
        assert_eq!(self.process().exit_code().await, Some(0));
    }

    /// A command of the binary, aimed at this server.
    pub fn command(&self, args: &str) -> Command {
        let mut command = command(BINARY, args);
        command.env("LIVELIST_SERVER", &self.grpc);
        command
    }

    pub async fn cli(&self, args: &str) -> Ran {
        run(self.command(args)).await
    }

    /// A replica that is cut off turns some new connections away, so this may have to ask again.
    #[cfg(feature = "etcd")]
    pub async fn says_not_serving(&self) {
        eventually("NOT_SERVING", async || {
            let health = self.cli("health").await;
            assert_eq!(health.code, Some(1), "{}", health.out);
            health.err.contains("NOT_SERVING")
        })
        .await;
    }

    pub fn request(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        let client = super::http_client().build().unwrap();
        client.request(method.parse().unwrap(), format!("http://{}{path}", self.http))
    }

    /// Calls an xxl-job route about one executor, and returns the JSON of the reply.
    pub async fn xxl(&self, route: &str, app: &str, address: &str) -> serde_json::Value {
        super::json_of(
            self.request("POST", &format!("/api/{route}")).body(super::xxl_body(app, address)),
        )
        .await
    }

    /// The same about the app "app", from another loopback address.
    pub async fn xxl_from(&self, origin: &str, route: &str, address: &str) {
        let client = super::http_client().local_address(origin.parse().ok()).build().unwrap();
        let request = client.post(format!("http://{}/api/{route}", self.http));
        assert_eq!(
            super::json_of(request.body(super::xxl_body("app", address))).await["code"],
            200
        );
    }

    pub async fn metric(&self, name: &str) -> f64 {
        metric_of(self.request("GET", "/metrics"), name).await
    }
}
