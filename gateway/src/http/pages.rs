//! The console and the API's manual, from the files of `web/` that are built into the binary.
//!
//! The pages hold no data, so they need no token. Their scripts call the API like anyone else.

use axum::{
    extract::{Path, rejection::PathRejection},
    http::header,
    response::{IntoResponse, Response},
};
use hexhail_protocol::Code;
use utoipa_axum::routes;

use super::{Answer, Routes, State};
use crate::shared::Shared;

/// Each file's folder, name and text, as `build.rs` lists them.
const FILES: &[(&str, &str, &str)] = include!(concat!(env!("OUT_DIR"), "/web.rs"));

/// Only our own files run, and they reach only this gateway. It ends in the sources of images.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; img-src 'self' data:";

pub fn routes() -> Routes {
    Routes::new().routes(routes!(console_page)).routes(routes!(docs_page)).routes(routes!(asset))
}

fn serve(shared: &Shared, folder: &str, name: &str) -> Answer<Response> {
    let found = FILES.iter().find(|file| (file.0, file.1) == (folder, name));
    let (.., text) = found.ok_or_else(|| Code::NotFound.because("there is no such file"))?;
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html",
        Some("js") => "text/javascript",
        Some("css") => "text/css",
        Some("svg") => "image/svg+xml",
        _ => "text/plain",
    };
    let tiles = shared.web.config.tiles.as_ref().map_or("", |tiles| &tiles.site);
    let headers = [
        (header::CONTENT_TYPE, format!("{kind}; charset=utf-8")),
        (header::CONTENT_SECURITY_POLICY, format!("{POLICY} {tiles}").trim_end().into()),
        (header::REFERRER_POLICY, "no-referrer".into()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
        // Or an upgrade would mix old modules with new ones.
        (header::CACHE_CONTROL, "no-cache".into()),
    ];
    Ok((headers, *text).into_response())
}

/// Open the console
#[utoipa::path(
    get, path = "/console", tag = "console", security(()),
    responses((status = 200, description = "The page.", body = String, content_type = "text/html"))
)]
async fn console_page(shared: State) -> Answer<Response> {
    serve(&shared, "console", "index.html")
}

/// Browse this API
#[utoipa::path(
    get, path = "/docs", tag = "service", security(()),
    responses((status = 200, description = "The page.", body = String, content_type = "text/html"))
)]
async fn docs_page(shared: State) -> Answer<Response> {
    serve(&shared, "docs", "index.html")
}

/// Get one of the pages' files
#[utoipa::path(
    get, path = "/assets/{folder}/{file}", tag = "console", security(()),
    params(("folder" = String, Path), ("file" = String, Path)),
    responses((status = 200, description = "The file.", content(
        (String = "text/javascript"), (String = "text/css"), (String = "image/svg+xml"),
        (String = "text/html"), (String = "text/plain"),
    )))
)]
async fn asset(
    shared: State,
    path: Result<Path<(String, String)>, PathRejection>,
) -> Answer<Response> {
    let (folder, name) = path.map(|path| path.0).unwrap_or_default();
    serve(&shared, &folder, &name)
}
