//! Registers each route and describes it from its handler's types, so the two cannot drift apart.
//! A handler whose first argument does not check the token cannot be registered.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::Path,
    handler::Handler,
    routing::{self, MethodRouter},
};
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{Body, Query, ROOT, extract::LargeBody};
use crate::server::{
    App, Refusal,
    auth::{Access, Admin, Caller},
};

pub struct Routes {
    pub router: Router<Arc<App>>,
    paths: Value,
    schemas: SchemaGenerator,
}

impl Default for Routes {
    fn default() -> Self {
        let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
        Self { router: Router::new(), paths: json!({}), schemas: settings.into_generator() }
    }
}

macro_rules! methods {
    ($($method:ident)*) => {$(
        pub fn $method<H, T: 'static, A>(self, path: &str, summary: &str, handler: H) -> Self
        where
            H: Handler<T, Arc<App>> + Operation<A>,
        {
            self.add(stringify!($method), path, summary, routing::$method(handler), H::describe)
        }
    )*};
}

impl Routes {
    methods!(get post delete);

    fn add(
        mut self,
        method: &str,
        path: &str,
        summary: &str,
        route: MethodRouter<Arc<App>>,
        describe: Describe,
    ) -> Self {
        let captures = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let parameters: Vec<_> = captures
            .map(|name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } }))
            .collect();
        let refusal = json!({ "description": "Why not", "content": content::<Refusal>(&mut self.schemas) });
        let mut operation =
            json!({ "summary": summary, "parameters": parameters, "responses": { "default": refusal } });
        describe(&mut operation, &mut self.schemas);
        self.paths[path][method] = operation;
        Self { router: self.router.route(path, route), ..self }
    }

    pub fn describe(mut self) -> Value {
        json!({
            "openapi": "3.1.0",
            "info": { "title": "fission-gitops", "version": "1" },
            "servers": [{ "url": ROOT }],
            "security": [{ "token": [] }],
            "paths": self.paths,
            "components": {
                "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
                "schemas": self.schemas.take_definitions(true),
            },
        })
    }
}

type Describe = fn(&mut Value, &mut SchemaGenerator);

fn content<T: JsonSchema>(schemas: &mut SchemaGenerator) -> Value {
    json!({ "application/json": { "schema": schemas.subschema_for::<T>() } })
}

/// An extractor that checks the token.
pub trait Guard {
    const WHO: &str;
}

impl Guard for Caller {
    const WHO: &str = "For any token.";
}

impl Guard for Access {
    const WHO: &str = "For the tenant's token, or an admin's.";
}

impl Guard for Admin {
    const WHO: &str = "For an admin's token.";
}

/// A handler's argument or answer.
pub trait Part {
    fn describe(_operation: &mut Value, _schemas: &mut SchemaGenerator) {}
}

impl<T> Part for Path<T> {}

impl<T: JsonSchema> Part for Query<T> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        let query = T::json_schema(schemas).to_value();
        let fields = query["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
            let is_required = planner::json::items(&query["required"]).any(|required| required == name);
            json!({ "name": name, "in": "query", "required": is_required, "schema": schema })
        });
        operation["parameters"] = planner::json::items(&operation["parameters"]).cloned().chain(fields).collect();
    }
}

impl<T: JsonSchema> Part for Body<T> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        operation["requestBody"] = json!({ "required": true, "content": content::<T>(schemas) });
    }
}

impl<T: JsonSchema> Part for LargeBody<T> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        <Body<T> as Part>::describe(operation, schemas);
    }
}

impl<T: JsonSchema> Part for Result<Json<T>, Refusal> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        operation["responses"]["200"] = json!({ "description": "Done", "content": content::<T>(schemas) });
    }
}

pub trait Operation<Arguments> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator);
}

macro_rules! operation {
    ($($part:ident)*) => {
        impl<F, R, G: Guard, $($part: Part),*> Operation<(G, $($part),*)> for F
        where
            F: Fn(G, $($part),*) -> R,
            R: Future<Output: Part>,
        {
            fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
                operation["description"] = G::WHO.into();
                $($part::describe(operation, schemas);)*
                <R::Output as Part>::describe(operation, schemas);
            }
        }
    };
}

operation!();
operation!(A);
operation!(A B);
