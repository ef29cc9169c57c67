//! What each toolchain needs. No path here holds credentials, and every one is only read.

pub(super) struct Preset {
    pub name: &'static str,
    /// Files at the top of a project that uses it.
    pub signs: &'static str,
    /// Looked for in PATH.
    pub programs: &'static str,
    /// For the folder above a program's: if it has the first path, it is an installation, of which the others are granted.
    pub layouts: &'static [(&'static str, &'static str)],
    pub homes: &'static [Home],
    /// Passed on, if set.
    pub variables: &'static str,
}

/// A folder in which a toolchain keeps more.
pub(super) struct Home {
    pub variable: &'static str,
    /// Beneath the home folder, unless the variable says otherwise.
    pub usual: &'static str,
    /// Beneath it. A last `*` stands for each name.
    pub paths: &'static str,
    /// If it is a cache, the registry that fills it. A domain that may reach that starts with an empty cache of its own instead.
    pub registry: Option<&'static str>,
}

pub(super) const PRESETS: [Preset; 6] = [
    Preset {
        name: "git",
        signs: ".git",
        programs: "git",
        layouts: &[(
            "libexec/git-core",
            "bin libexec/git-core share/git-core lib",
        )],
        homes: &[Home {
            variable: "XDG_CONFIG_HOME",
            usual: ".config",
            paths: "git/ignore git/attributes",
            registry: None,
        }],
        variables: "",
    },
    Preset {
        name: "python",
        signs: "pyproject.toml setup.py setup.cfg requirements.txt Pipfile tox.ini .python-version .venv venv",
        programs: "python3 python pip pip3 uv pytest",
        layouts: &[
            ("pyvenv.cfg", "pyvenv.cfg bin lib lib64 include"),
            ("bin/pydoc3", "bin lib lib64 include ssl"),
            (
                "libexec/pyenv",
                "bin libexec plugins pyenv.d shims version versions",
            ),
        ],
        homes: &[],
        variables: "VIRTUAL_ENV PYENV_ROOT PYENV_VERSION CONDA_PREFIX",
    },
    Preset {
        name: "node",
        signs: "package.json .nvmrc",
        programs: "node npm npx yarn pnpm",
        layouts: &[
            ("lib/node_modules", "bin lib/node_modules include/node"),
            ("include/node", "bin include/node"),
        ],
        homes: &[],
        variables: "NODE_ENV",
    },
    Preset {
        name: "rust",
        signs: "Cargo.toml",
        programs: "cargo rustc",
        layouts: &[("bin/rustup", "bin"), ("lib/rustlib", "bin lib libexec")],
        homes: &[
            Home {
                variable: "RUSTUP_HOME",
                usual: ".rustup",
                paths: "settings.toml toolchains",
                registry: None,
            },
            Home {
                variable: "CARGO_HOME",
                usual: ".cargo",
                paths: "registry/cache/* registry/index/* registry/src/* git/db/* git/checkouts/*",
                registry: Some("static.crates.io"),
            },
        ],
        variables: "RUSTUP_TOOLCHAIN",
    },
    Preset {
        name: "go",
        signs: "go.mod go.work",
        programs: "go gofmt",
        layouts: &[("pkg/tool", "VERSION go.env api bin lib misc pkg src")],
        homes: &[Home {
            variable: "GOPATH",
            usual: "go",
            paths: "pkg/mod",
            registry: Some("proxy.golang.org"),
        }],
        variables: "GOROOT GOTOOLCHAIN",
    },
    Preset {
        name: "java",
        signs: "pom.xml build.gradle build.gradle.kts settings.gradle settings.gradle.kts",
        programs: "java javac mvn gradle",
        layouts: &[
            ("lib/modules", "release bin conf include jmods lib"),
            ("bin/m2.conf", "bin boot lib conf/logging"),
            ("bin/gradle.bat", "bin lib"),
        ],
        homes: &[Home {
            variable: "",
            usual: ".m2",
            paths: "repository",
            registry: Some("repo.maven.apache.org"),
        }],
        variables: "JAVA_HOME",
    },
];
