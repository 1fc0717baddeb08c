//! One module for each command, and what they share.

pub mod config;
pub mod driver;
pub mod keys;
pub mod ring;
pub mod serve;
pub mod store;
pub mod token;
pub mod up;

use anyhow::{Context as _, Result};
use hexhail_client::Client;
use hexhail_gateway::Tokens;
use hexhail_protocol::{
    Timestamp,
    auth::{Role, TokenRequest},
};

use crate::{
    cli::{Cli, Command, Global},
    config::{Config, Secrets},
    data_dir::DataDir,
    logging, output, process,
};

pub struct Context {
    pub dir: DataDir,
    pub config: Config,
    pub flags: Global,
}

pub async fn run(Cli { command, global }: Cli) -> Result<()> {
    if let Command::Completions { shell } = command {
        // A shell asks for these as it starts, so a broken config must not matter.
        return output::line(Cli::completions(shell)?);
    }
    let context = Context::new(global, command.secrets())?;
    logging::start(&context.config.local.log)?;
    process::allow_many_files();
    match command {
        Command::Up(args) => up::run(args, &context).await,
        Command::Init => print_written(context.dir.init()?, &context.dir, &context),
        Command::Keys(args) => keys::run(args, &context),
        Command::Completions { .. } => unreachable!("printed above"),
        Command::TripStore(args) => serve::store(args, &context).await,
        Command::Worker(args) => serve::worker(args, &context).await,
        Command::Gateway(args) => serve::gateway(args, &context).await,
        Command::Token(args) => token::run(args, &context),
        Command::Ring(command) => ring::run(command, &context).await,
        Command::Driver(command) => driver::run(command, &context).await,
        Command::Config(command) => config::run(command, &context).await,
        Command::Store(args) => store::run(args, &context).await,
        Command::Bench(command) => {
            let (client, json, exe) =
                (context.client(), context.flags.json, std::env::current_exe()?);
            let sets = context.flags.sets.clone();
            hexhail_bench::run(command, hexhail_bench::Context { client, json, exe, sets }).await
        }
    }
}

fn print_written(written: Vec<&str>, dir: &DataDir, context: &Context) -> Result<()> {
    let dir = dir.0.display();
    match written.as_slice() {
        _ if context.flags.json => output::json(&serde_json::json!({ "written": written })),
        [] => output::line(format!("{dir} is already set up; nothing was changed")),
        _ => output::line(format!("wrote {} in {dir}", written.join(", "))),
    }
}

impl Context {
    fn new(flags: Global, secrets: Secrets) -> Result<Self> {
        let dir = DataDir(flags.dir.clone());
        let file = flags.config.clone().or_else(|| Some(dir.config()).filter(|file| file.exists()));
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let config = Config::load(file.as_deref(), variables, &flags.sets, secrets)?;
        Ok(Self { config, dir, flags })
    }

    pub fn issue(&self, request: &TokenRequest) -> Result<String> {
        let tokens = Tokens::new(&self.dir.token_key()?);
        Ok(tokens.issue(request, &self.config.settings, Timestamp::now())?)
    }

    /// An operator's client of the gateway at `--url`.
    pub fn client(&self) -> Result<Client> {
        self.client_of(&self.flags.url)
    }

    pub fn client_of(&self, url: &str) -> Result<Client> {
        let token = match &self.flags.token {
            Some(token) => token.clone(),
            None => self.issue(&TokenRequest::new(Role::Ops, "cli".parse()?))?,
        };
        let ca = self.flags.ca.as_ref().map(std::fs::read_to_string).transpose();
        let ca = ca.context("cannot read the --ca file")?;
        Ok(ca.iter().fold(Client::builder(url, &token), |client, ca| client.ca_pem(ca)).build()?)
    }
}
