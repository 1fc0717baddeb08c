//! The process's log, on standard error.

use std::{fmt, io::IsTerminal};

use anyhow::{Context, Result};
use hexhail_protocol::link::RequestId;
use tracing::{Event, Subscriber};
use tracing_subscriber::{
    EnvFilter,
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    registry::LookupSpan,
};

use crate::config::{Log, LogFormat};

pub fn start(log: &Log) -> Result<()> {
    // sqlx's slow-statement warnings and sled's chatter are not for operators.
    let filter =
        EnvFilter::try_new(format!("sled=warn,sqlx=error,{}", log.level)).context("log.level")?;
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match log.format {
        LogFormat::Text => logs
            .with_target(false)
            .with_ansi(std::io::stderr().is_terminal())
            .map_event_format(|lines| WithRequestId(lines, LogFormat::Text))
            .init(),
        LogFormat::Json => logs
            .json()
            .flatten_event(true)
            .map_event_format(|lines| WithRequestId(lines, LogFormat::Json))
            .init(),
    }
    Ok(())
}

/// Ends each line that is logged while a request is served with its id. A span would do the same,
/// but would have to be built for every request, though few log anything.
struct WithRequestId<F>(F, LogFormat);

impl<S, N, F> FormatEvent<S, N> for WithRequestId<F>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
    F: FormatEvent<S, N>,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let Self(lines, format) = self;
        let Some(id) = RequestId::current() else {
            return lines.format_event(context, writer, event);
        };
        let mut line = String::new();
        lines.format_event(context, Writer::new(&mut line), event)?;
        let line = line.trim_end();
        match format {
            LogFormat::Text => writeln!(writer, "{line} request_id={id}"),
            LogFormat::Json => {
                let fields = line.strip_suffix('}').unwrap_or(line);
                writeln!(writer, r#"{fields},"request_id":"{id}"}}"#)
            }
        }
    }
}
