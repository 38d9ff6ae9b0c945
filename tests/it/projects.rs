//! Projects as people write them answer on Fission.

use reqwest::Method;

use crate::{
    lab::{Lab, get},
    support::http::{client, send},
};

const NODE: &str = "runtime: nodejs";

fn answering(body: &str) -> String {
    format!("module.exports = async () => ({{status: 200, body: {body:?}}});\n")
}

const TYPESCRIPT: &str = r#"import { greet, Guest } from "./all";
import { AddressInfo, isIP } from "node:net";
console.log(`No AddressInfo has the version ${isIP("")}`);
import { WORD } from "./words/index.js";
import { Server } from "node:http";
import { Readable, PipelineSource } from "node:stream";
import data from "./data.json";

export default async (context: { request: { query: { fail?: string } } }) => {
  const guest: Guest = { name: data.name }; // A Guest is no PipelineSource.
  console.log(/"/.source, Readable.name, "in", __dirname);
  return { status: 200, body: greet(WORD, guest, context.request.query.fail) };
};
"#;

const GREET: &str = r#"export interface Guest {
  name: string;
}

export function greet(word: string, guest: Guest, fail?: string): string {
  if (fail) throw new RangeError("asked to fail");
  return `${word} ${guest.name}`;
}
"#;

#[test]
fn entrypoints_scripts_and_typescript_work_as_people_write_them() {
    let lab = Lab::new();
    let repo = &lab.repo;
    repo.write("dotted/function.yaml", NODE).write("dotted/orders.handler.js", answering("dotted"));
    repo.write("named/function.yaml", "runtime: nodejs\nentrypoint: index.js")
        .write("named/index.js", answering("named"));
    repo.write("main/function.yaml", NODE).write("main/package.json", r#"{"main": "app.js"}"#);
    repo.write("main/app.js", answering("main")).write("main/index.js", answering("old"));
    repo.write("ts/function.yaml", NODE).write("ts/eslint.config.js", "module.exports = [];");
    repo.write("ts/src/index.ts", TYPESCRIPT)
        .write("ts/src/greet.ts", GREET)
        .write("ts/src/data.json", r#"{"name": "you"}"#);
    repo.write("ts/src/all.ts", "export { greet, Guest } from './greet';\n");
    repo.write("ts/src/words/index.ts", "export const WORD: string = 'hello';\n");
    repo.handler("script", "import made\nreturn made.WORD", "build: ./build.sh");
    repo.write("script/build.sh", "#!/bin/sh\r\necho 'WORD = \"built\"' > made.py\r\n");
    repo.python("id", "digits", "http: {path: '/orders/{id:[0-9]+}'}\nchecks: {path: /orders/1}");
    let commit = repo.commit("Start");
    let server = lab.serve_api();
    assert_eq!(server.settled(&lab.tenant, &commit)["outcome"], "success");
    let answers = ["/dotted", "/named", "/main", "/ts", "/script", "/orders/12"].map(|route| lab.answer(route));
    assert_eq!(answers, ["dotted", "named", "main", "hello you", "built", "digits"]);
    assert_eq!([get(&lab.url("/orders/x")).0, get(&lab.url("/ts?fail=1")).0], [404, 500]);
    server.run(&["logs", &format!("{}/ts", lab.tenant)]).says("src/greet.ts:6");

    for (code, place) in
        [("\n\nthrow new Error('at load');\n", "ts/src/greet.ts:11"), ("\nlet a: = 1;\n", "ts/src/greet.ts:10")]
    {
        let commit = repo.write("ts/src/greet.ts", [GREET, code].concat()).commit("Break");
        server.settled(&lab.tenant, &commit);
        server.run(&["status", &format!("{}/ts", lab.tenant)]).exits(1).says(place);
    }
}

const WSGI: &str = "def app(environ, start_response):
    start_response('201 Created', [('Set-Cookie', 'a=1'), ('Set-Cookie', 'b=2')])
    seen = [environ[key] for key in ('REQUEST_METHOD', 'SCRIPT_NAME', 'PATH_INFO', 'QUERY_STRING')]
    return [' '.join(seen).encode(), b' ', environ['wsgi.input'].read()]
";

const ASGI: &str = "async def app(scope, receive, send):
    message = await receive()
    if scope['type'] == 'lifespan':
        scope['state']['word'] = 'started'
        await send({'type': 'lifespan.startup.complete'})
        return await receive()
    await send({'type': 'http.response.start', 'status': 200, 'headers': []})
    seen = [scope['state']['word'], scope['path'].removeprefix(scope['root_path']), message['body'].decode()]
    await send({'type': 'http.response.body', 'body': ' '.join(seen).encode()})
";

/// It has what the adapter knows an Express app by.
const CONNECT: &str = "// const express = require('express');
const app = (request, response, done) =>
  request.url.startsWith('/items') ? response.end(`${request.baseUrl} ${request.url}`) : done();
app.handle = app;
module.exports = app;
";

#[test]
fn an_app_serves_and_sees_its_real_path() {
    let lab = Lab::new();
    let exact =
        "runtime: python\nhttp: {path: '/orders/{id}', methods: PUT}\nchecks: {path: /orders/1, contains: /orders/1}";
    lab.repo.write("wsgi/function.yaml", "runtime: python").write("wsgi/app.py", WSGI);
    lab.repo.write("asgi/function.yaml", exact).write("asgi/server.py", ASGI);
    lab.repo.write("node/function.yaml", NODE).write("node/index.js", CONNECT);
    lab.push().exits(0);

    let tenant = &lab.tenant;
    assert_eq!(lab.answer("/node/items/7?a=b"), format!("/{tenant}/node /items/7?a=b"));
    assert_eq!(get(&lab.url("/node/other")).0, 404);
    let call = |method, route: &str| send(client().request(method, lab.url(route)).body("sent"));
    let posted = call(Method::POST, "/wsgi/a%20b/c?d=e");
    assert_eq!((posted.status, posted.body), (201, format!("POST /{tenant}/wsgi /a b/c d=e sent")));
    assert_eq!(posted.headers.get_all("set-cookie").iter().count(), 2);
    assert_eq!(call(Method::POST, "/wsgi/v2/specialize").body, format!("POST /{tenant}/wsgi /v2/specialize  sent"));
    assert_eq!(call(Method::PUT, "/orders/7").body, "started /orders/7 sent");
    // A caller cannot choose another path than the one that it is routed by.
    let forged = client().put(lab.url("/orders/7")).header("x-original-url", format!("/{tenant}/admin"));
    assert_eq!(send(forged.header("x-fission-full-url", "/fission-function/a")).body, "started /orders/7 ");
}

#[test]
#[ignore = "needs real Fission, as the stand-in has no Flask, and its Node no enums"]
fn a_flask_app_and_an_enum_answer() {
    let lab = Lab::on_real_fission();
    let app = "from flask import Flask, url_for\napp = Flask(__name__)\n@app.get('/items/<int:id>')\ndef item(id):\n    return url_for('item', id=id + 1)\n";
    lab.repo.write("shop/function.yaml", "runtime: python").write("shop/app.py", app);
    let with_enum = "enum Word { Hello = 'hello' }\nexport default async () => ({ status: 200, body: Word.Hello });\n";
    lab.repo.write("enum/function.yaml", NODE).write("enum/index.ts", with_enum);
    lab.push().exits(0);
    assert_eq!(
        [lab.answer("/shop/items/7"), lab.answer("/enum")],
        [format!("/{}/shop/items/8", lab.tenant), "hello".into()]
    );
}
