//! `render`: the objects that a folder would become.

use std::{collections::BTreeMap, io::Cursor};

use serde_json::{Value, json};

use super::{
    Error, Exit,
    local::Folder,
    output::{self, Output},
    setup::Home,
};
use model::{
    digest::sha256_hex,
    names::{StageName, TenantName},
    release::DataKind,
    source::Reader,
    text::causes,
};
use planner::{
    capabilities::Precedence,
    render::{
        Key, Renderer,
        archive::{self, Archive},
        guardrails::Guardrails,
    },
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    folder: Folder,
    /// The tenant to render for
    #[arg(long)]
    tenant: TenantName,
    /// This stage, in place of production
    #[arg(long, value_name = "NAME")]
    stage: Option<StageName>,
    #[command(flatten)]
    home: Home,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args) -> Result<Exit, Error> {
    let local = args.folder.in_stage(args.stage).read(Some(&args.tenant))?;
    local.note_origin();
    let (home, problems) = (&args.home.namespace, local.source.problems());
    if problems.iter().any(|problem| problem.is_error()) {
        return Err(Error::Problems(problems.into_iter().cloned().collect()));
    }
    output::problems(problems);
    let guardrails = Guardrails::new(home, &local.target, &local.capabilities, false);
    let renderer = Renderer::new(home.clone(), local.target.clone(), Precedence::ExactFirst);
    if local.source.functions.values().flat_map(|it| &it.definition).any(|it| it.revision.triggers.private) {
        output::note(
            "warning: the private address is a placeholder that anyone could guess; do not apply these objects",
        );
    }
    let mut objects: BTreeMap<Key, Value> =
        guardrails.objects().map(|object| (object.key.clone(), object.body())).collect();
    for definition in local.source.functions.values().flat_map(|function| &function.definition) {
        let (revision, rendered) = (&definition.revision, renderer.revision(&definition.revision));
        if let Some((package, object)) =
            revision.package().zip(rendered.package.as_ref()).filter(|(_, it)| !objects.contains_key(&it.key))
        {
            let packed = archive::pack(
                &Reader::new(&local.worktree.root, &local.worktree),
                &package.artifact.recipe,
                Cursor::new(Vec::new()),
            );
            let bytes = packed.map_err(|error| Error::new(Exit::Failed, causes(&error)))?.into_inner();
            let archive = if bytes.len() as u64 <= archive::LITERAL_BYTES {
                Archive::Literal(bytes)
            } else {
                output::note(format!(
                    "note: {} is too large to inline; a sync uploads it and fills in its URL",
                    package.name
                ));
                Archive::Stored { url: String::new(), sha256: sha256_hex(&bytes) }
            };
            objects.insert(object.key.clone(), archive::fill(object, archive));
        }
        let configs: Vec<_> = definition
            .data
            .iter()
            .filter(|data| data.kind == DataKind::Config)
            .map(|data| renderer.data(data))
            .collect();
        for object in rendered.objects().chain(&configs) {
            objects.entry(object.key.clone()).or_insert_with(|| object.body());
        }
    }
    let triggers = local.source.functions.values().flat_map(|it| &it.definition).map(|it| &it.revision.triggers);
    let public: Vec<_> = triggers.filter(|it| !it.private).flat_map(|it| &it.routes).collect();
    objects
        .extend(renderer.domain(&local.capabilities.namespace, &public).iter().map(|it| (it.key.clone(), it.body())));
    let mut list = json!({ "apiVersion": "v1", "kind": "List" });
    list["items"] = objects.into_values().collect();
    args.output.print(&list, |out| {
        // Unlike serde_yaml, this quotes the `on` and `no` that kubectl would take for booleans.
        let yaml = |object| serde_saphyr::to_string(object).map_err(std::io::Error::other);
        planner::json::items(&list["items"]).try_for_each(|object| write!(out, "---\n{}", yaml(object)?))
    })?;
    Ok(Exit::Fine)
}
