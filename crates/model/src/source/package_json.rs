//! What is read of a Node function's `package.json`.

use std::str::FromStr;

use serde::Deserialize;
use serde_json::Value;

/// The scripts of its own that `npm install` runs.
const INSTALL_SCRIPTS: [&str; 7] =
    ["preinstall", "install", "postinstall", "prepublish", "preprepare", "prepare", "postprepare"];

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PackageJson {
    main: Value,
    exports: Value,
    scripts: Value,
    workspaces: Value,
    pub dependencies: Value,
    dev_dependencies: Value,
    optional_dependencies: Value,
    overrides: Value,
}

impl FromStr for PackageJson {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        serde_json::from_str(text)
    }
}

impl PackageJson {
    /// The file that importing the package would load.
    pub fn main(&self) -> Option<&str> {
        [&self.main, &self.exports, &self.exports["."]].into_iter().find_map(Value::as_str)
    }

    /// Whether `npm install` runs or reads any of the function's own code.
    pub fn installs_own_code(&self) -> bool {
        let lists = [&self.dependencies, &self.dev_dependencies, &self.optional_dependencies, &self.overrides];
        let is_local =
            |version: &str| regex::regex!(r"^(file:|link:|workspace:|\.|/|~/)|^[^:]*\.tgz$").is_match(version);
        let mut versions = lists.into_iter().filter_map(Value::as_object).flatten().filter_map(|(_, it)| it.as_str());
        self.install_scripts().next().is_some() || !self.workspaces.is_null() || versions.any(is_local)
    }

    /// Whether `npm install` may make files outside `node_modules`, as a compiler does.
    pub fn may_write_code(&self) -> bool {
        self.install_scripts()
            .any(|script| !regex::regex!(r"^(npx )?(patch-package|prisma generate)$").is_match(script))
    }

    /// Leaves out the tools that only set up git's hooks.
    fn install_scripts(&self) -> impl Iterator<Item = &str> {
        let scripts = INSTALL_SCRIPTS.iter().filter_map(|name| self.scripts[name].as_str());
        scripts.filter(|script| !regex::regex!(r"^(npx )?(husky|lefthook)( install)?( \|\| true)?$").is_match(script))
    }
}
