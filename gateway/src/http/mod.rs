//! The HTTP interface: its routes, and the OpenAPI file that is made from them.

mod access;
mod admin;
mod audit;
mod bookings;
mod console;
mod cors;
mod extract;
mod follow;
mod gbfs;
mod holds;
mod listener;
mod listings;
mod marketplace;
mod offers;
mod oversight;
mod pages;
mod params;
mod payments;
mod positions;
mod profile;
mod refusal;
mod roles;
mod service;
mod trace;
mod track;
mod trips;
mod within;

use std::sync::Arc;

use axum::{
    Json,
    http::{Method, Uri},
    routing::get,
};
use hexhail_protocol::Code;
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;

pub use self::listener::{Server, listen};
use self::refusal::{PROBLEM_JSON, ProblemDocument, Refusal};
use crate::shared::Shared;

type State = axum::extract::State<Arc<Shared>>;
type Routes = OpenApiRouter<Arc<Shared>>;
type Answer<T> = Result<T, Refusal>;

#[derive(OpenApi)]
#[openapi(
    info(title = "Hexhail", description = "Live positions, the nearest cars, and trips."),
    components(schemas(ProblemDocument))
)]
struct Outline;

/// `audited` wraps all but pings and nearby, which ops change nothing by and which must be cheap.
fn routes(audited: impl FnOnce(Routes) -> Routes) -> (axum::Router<Arc<Shared>>, Value) {
    let routes = Routes::with_openapi(Outline::openapi())
        .merge(service::routes())
        .merge(access::routes())
        .merge(track::routes())
        .merge(within::routes())
        .merge(trips::routes())
        .merge(follow::routes())
        .merge(offers::routes())
        .merge(holds::routes())
        .merge(gbfs::routes())
        .merge(profile::routes())
        .merge(listings::routes())
        .merge(bookings::routes())
        .merge(admin::routes())
        .merge(marketplace::routes())
        .merge(payments::routes())
        .merge(oversight::routes())
        .merge(console::routes())
        .merge(pages::routes());
    let (routes, document) = audited(routes).merge(positions::routes()).split_for_parts();
    (routes, with_common_parts(json!(document)))
}

/// Adds what holds for every call: a token and its roles unless it is open, and the error's form.
fn with_common_parts(mut document: Value) -> Value {
    document["security"] = json!([{"token": []}]);
    document["components"]["securitySchemes"] =
        json!({"token": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}});
    let refusal = json!({
        "description": "The call was refused.",
        "content": {PROBLEM_JSON: {"schema": {"$ref": "#/components/schemas/ProblemDocument"}}},
    });
    let calls =
        document["paths"].as_object_mut().into_iter().flatten().flat_map(|(path, calls)| {
            let calls = calls.as_object_mut().into_iter().flatten();
            calls.map(move |(method, call)| (format!("{} {path}", method.to_uppercase()), call))
        });
    for (name, call) in calls {
        if call.get("security").is_none() {
            call["x-roles"] = json!(roles::of(&name));
        }
        call["responses"]["default"] = refusal.clone();
        let answers = call["responses"].as_object_mut().into_iter().flatten();
        for (_, named) in answers.filter(|(status, _)| status.starts_with(['4', '5'])) {
            named["content"] = refusal["content"].clone();
        }
    }
    document
}

fn app(shared: Arc<Shared>) -> axum::Router {
    let audit = axum::middleware::from_fn_with_state(Arc::clone(&shared), audit::record);
    let (routes, document) = routes(|routes| routes.route_layer(audit));
    let document = Arc::new(document);
    let app = routes
        .route("/openapi.json", get(move || std::future::ready(Json(Arc::clone(&document)))))
        .fallback(|uri: Uri| async move {
            Refusal(Code::NotFound.because(format!("there is no call at {}", uri.path())))
        })
        .method_not_allowed_fallback(|method: Method| async move {
            Refusal(Code::MethodNotAllowed.because(format!("this path does not take {method}")))
        })
        .layer(trace::layer(&shared))
        .with_state(Arc::clone(&shared));
    cors::wrap(app, &shared.web.config.cors_origins)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_schema_that_the_openapi_file_names_is_in_it() {
        let (_, document) = routes(|routes| routes);
        let text = document.to_string();
        let references: Vec<_> = text.split(r##""$ref":"#"##).skip(1).collect();
        assert!(references.len() > 20);
        for reference in references {
            let (pointer, _) = reference.split_once('"').unwrap();
            assert!(document.pointer(pointer).is_some(), "{pointer}");
        }
    }
}
