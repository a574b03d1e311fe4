"""What the rules make of an action. The commands here are data: they are judged, and never run."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile

import pytest
from support.shared import data

from coldboot.clients.events import Action, ActionKind
from coldboot.guards import precommit
from coldboot.guards.decision import decide
from coldboot.guards.rules import cached_rules

SHELL, WRITE, READ, PROMPT, OUTPUT, COMMIT, TEXT, OTHER = ActionKind
KEY = "ghp_" + "a1B2c3D4e5" * 4
CONFIG = """
[guards]
allow_secrets = [".env"]

[[guard]]
name = "gen"
path = ["src/gen/**", "!src/gen/README.md"]

[[guard]]
name = "lock"
path = "*.lock"
commit = false
"""


PASSWORD, MARK = "Qz7" + "rT4mXw9bLk2", "[redacted: password]"
SETTINGS = "db:\n  password: {}\n  pool: {}\n"


def git(folder, *words):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)


@pytest.fixture
def judge(ws, folder):
    for name in ("src/gen/api.py", "src/gen/README.md", "src/app.py", "web/yarn.lock", "build/a.o"):
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).touch()
    (folder / "link").symlink_to("src/gen")
    (folder / "alias.py").symlink_to("src/gen/api.py")
    (folder / ".coldboot/config.toml").write_text(CONFIG)
    rules = ws.guards.rules()
    assert rules.problem is None

    def fired(kind, text="", *paths, cwd=".", is_powershell=False):
        return " ".join(
            hit.rule for hit in decide(rules, Action(kind, str(folder / cwd), text, paths, is_powershell)).hits
        )

    return fired


def test_a_protected_path_is_known_however_it_is_spelled(judge, folder):
    spellings = ["src/gen/new/a.py", "./src//gen/api.py", "web/../src/gen/a", "link/a", "link/../gen/a", "alias.py"]
    for path in [*spellings, f"{folder}/src/gen/a", f"../{folder.name}/src/gen/a", "src/gen/a\nb"]:
        assert judge(WRITE, "", "ok.py", path) == "gen", path
    for path in [
        "src/gen/README.md",
        "src/gen.py",
        "src/gen/../a",
        "a/src/gen/a",
        "../src/gen/a",
        "a\0",
        "",
        "a" * 9999,
    ]:
        assert judge(WRITE, "", path) == "", path
    assert judge(WRITE, "", "gen/a", cwd="src") == "gen"
    assert judge(READ, "", "src/gen/api.py") == ""


def test_shell_writes_to_protected_paths_are_refused_and_reads_are_not(judge):
    expected = {
        "gen": "echo > src/gen/a|cd src && rm -r gen|rm -rf src|mv src old|rm src/*/api.py|touch src/{a,gen}/b"
        "|cp a.py src/gen|git restore src/gen|for f in a src/gen/*.py; do rm $f; done|cd link; touch a"
        '|cd web; cd "$(git rev-parse --show-toplevel)"; touch src/gen/a|find src/gen -delete',
        "lock": "sed -i s/a/b/ web/yarn.lock|rm -r web|cp /a/uv.lock .|rm web/*",
        "": "cat src/gen/api.py > a|cp src/gen/api.py a|rm -rf build|rm src/*.py|sed -n p web/yarn.lock|cp a src"
        "|echo '> src/gen/a'|git checkout .|(cd src); touch gen/a|git add src/gen|find . -name '*.pyc' -delete",
    }
    for rule, lines in expected.items():
        for line in lines.split("|"):
            assert judge(SHELL, line) == rule, line


def test_a_folder_that_would_bring_or_take_a_protected_file_is_refused(judge, folder, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    for name in ("new/web/yarn.lock", "other/web/index.js", "backup/.coldboot/state/journal.db"):
        (outside / name).parent.mkdir(parents=True)
        (outside / name).touch()
    for name in ("new", "other"):
        for kind in ("gztar", "zip"):
            shutil.make_archive(outside / name, kind, outside / name)
    expected = {
        "lock": "cp -r @/new/web .;cp -a @/new/. .;cp -R @/new/* .;cp -rT @/new .;cp -rt . @/new/web;mv @/new/web build"
        ";rsync -a @/new/web/ web/;rsync -a @/new/web .;rsync -a --delete @/other/web/ web;scp -r host:a/web ."
        ";rsync -a host:web/ web;rsync -a --remove-source-files web/ @/away;tar xzf @/new.tar.gz;unzip -o @/new.zip"
        ";tar -C web --strip-components=2 -xf @/new.tar.gz;curl a | tar xz -C web;7z x @/new.zip -oweb"
        ";cp @/new/web/* web;cp @/unmade/* web;aws s3 sync s3://a/b web;docker cp box:/a/web/. web"
        ";chmod -R a-w web;find . -name '*.lock' -delete"
        ";find web -type f | xargs rm;find . -name web -type d -exec rm -r {} +;echo web/yarn.lock | xargs -I% rm %",
        "people": "cp -r @/backup/. .;rsync -a @/backup/.coldboot .",
        "": "cp -r @/other/web .;cp @/other/web/* web;rsync -a @/other/ .;rsync -an @/new/ ."
        ";rsync -a --exclude '*.lock' @/new/ ."
        ";rsync -a --delete --exclude yarn.lock @/other/web/ web;cp -r web @/copy;rsync -a . host:a;tar tf @/new.tar.gz"
        ";tar xf @/other.tar.gz;tar czf a.tgz web;tar xf @/new.tar.gz -C @;unzip -l @/new.zip;unzip @/other.zip"
        ";curl a | tar xz -C build;find web -name '*.js' -delete;find web -type f ! -name '*.lock' | xargs rm"
        ";find . -name '*.lock' | xargs cat;find . -type d -empty -delete",
    }
    for rule, lines in expected.items():
        for line in lines.split(";"):
            assert judge(SHELL, line.replace("@", str(outside))) == rule, line


def test_git_may_restore_or_clean_a_folder_unless_a_protected_file_would_change(judge, folder):
    git(folder, "init")
    git(folder, "add", "src", "web")
    git(folder, "commit", "-m", "Start")
    lines = ["git checkout .", "git restore web", "git checkout HEAD -- web", "git clean -fd web"]
    assert [judge(SHELL, line) for line in lines] == [""] * 4
    (folder / "web/yarn.lock").write_text("changed")
    (folder / "web/new.lock").touch()
    assert [judge(SHELL, line) for line in lines] == ["lock"] * 4


def test_a_protected_file_is_found_in_a_folder_too_large_to_list(judge, folder, monkeypatch):
    git(folder, "init")
    git(folder, "add", "web")
    monkeypatch.setattr("coldboot.guards.paths.MAX_LOOKS", 0)
    assert judge(SHELL, "rm -r web") == "lock"


def test_powershell_is_held_to_the_same_rules(judge):
    expected = {
        "gen": [
            *(r"Set-Content src\gen\api.py x", r"'x' | Out-File -FilePath .\src\gen\a", r"echo x >> src\gen\a"),
            *("ac -Value x -Pa 'src/gen/a'", "Remove-Item -Recurse -Force src", "del a, src/gen/api.py"),
            *("Copy-Item a -Destination src/gen", "Move-Item src old", "Rename-Item src/gen/api.py b.py"),
            *("New-Item -ItemType File -Path src/gen -Name a", "Set-Location src; ni gen/a", "gci src/gen | ri"),
            *('$P = "src\\gen"\nsc "$p\\a" x', "Set-Content (Join-Path src gen/a) x", "iwr a -OutFile src/gen/a"),
            *("if (Test-Path a) { rm src/gen/api.py }", "[IO.File]::WriteAllText('src/gen/a', 'x')"),
            *("iex 'ri src/gen/api.py'", "@'\nit's\n'@ | Set-Content `\n  src/gen/a", "$a = $(ni src/gen/a)"),
            *("foreach ($a in 1,2) { Clear-Content -Path:src/gen/api.py }", "git.exe rm src/gen/api.py"),
        ],
        "people": [r"& '.venv\Scripts\coldboot.exe' effects approve k"],
        "secrets": [f"Set-Content a.py '{KEY}'"],
        "": [
            *(r"Get-Content src\gen\api.py | Set-Content a", "Set-Content a -Value src/gen/a", "# rm src/gen/a"),
            *("Write-Host 'rm src/gen/a'", "Remove-Item src/gen/api.py -WhatIf", "cp src/gen/api.py a 2>$null"),
            f"Add-Content .env 'T={KEY}'",
        ],
    }
    for rule, lines in expected.items():
        for line in lines:
            assert judge(SHELL, line, is_powershell=True) == rule, line
    assert judge(SHELL, "pwsh -NoProfile -Command 'Set-Content src/gen/a x'") == "gen"


def test_cmd_is_held_to_the_same_rules_from_either_shell(judge):
    expected = {
        "gen": [
            *(r"del /f /q src\gen\api.py", r"RD /S /Q src", "rd/s/q src", r"echo x>src\gen\a", r"copy /y a src\gen"),
            *(r"cd /d src && type nul > gen\a", r"if exist a (move src old) else echo no", r"ren src\gen\api.py b"),
            *(
                r"set P=src\gen& del %p%\api.py",
                r"for %f in (1 2) do @erase src\g^en\api.py",
                r"robocopy a src\gen /mir",
            ),
            r"if not a==b call git.exe rm src\gen\api.py",
        ],
        "people": [r".venv\Scripts\coldboot.exe effects approve k"],
        "": [r"type src\gen\api.py 2>&1 >nul", r"dir /s src\gen", r"rem del src\gen\api.py", r"copy src\gen\api.py b"],
    }
    for rule, lines in expected.items():
        for line in lines:
            assert judge(SHELL, f"cmd //c '{line}'") == rule, line
            assert judge(SHELL, f"cmd.exe /d /C '{line}'", is_powershell=True) == rule, line
    assert judge(SHELL, r"cmd /c del src\gen\api.py", is_powershell=True) == "gen"


@pytest.mark.parametrize("looks_like_a_repository", [True, False])
@pytest.mark.parametrize("line", ["git clean -fdx", "git clean -fdX", "git clean -ffdx", "git clean -f -f -dX"])
def test_git_clean_is_let_through_only_as_it_spares_the_store(judge, ws, folder, line, looks_like_a_repository):
    git(folder, "init")
    if not looks_like_a_repository:
        shutil.rmtree(folder / ".coldboot/state/.git", ignore_errors=True)
    (folder / ".coldboot/config.toml").write_text("")
    git(folder, "add", ".coldboot/config.toml")
    if hint := re.search("Add `(.*)`", ws.guards.test(line).message):
        line += f" {hint[1]}"
    assert ws.guards.test(line).allowed
    git(folder, *shlex.split(line)[1:])
    assert (folder / ".coldboot/state/journal.db").exists()


def test_every_refusal_that_names_an_override_gives_way_to_it(judge, ws, folder):
    (folder / "app.yml").write_text(SETTINGS.format(PASSWORD, 5))
    lines = ["rm -r web src", f"echo {KEY}", "$(" * 50, f"echo '{MARK}' > app.yml"]
    for line in lines:
        hint = ws.guards.check(line).message.rpartition("try again: ")[2]
        assert ws.guards.check(hint).allowed
        for command in hint.split(" && "):
            ws.guards.override(shlex.split(command)[3], reason="It is meant.")
        assert ws.guards.check(line).allowed, line


def test_commands_for_people_are_refused_however_coldboot_is_started(judge):
    starts = ["coldboot", ".venv/bin/coldboot -C x --actor me", "python3.12 -I -m coldboot --json", "python -mcoldboot"]
    starts += ["uv run coldboot", "uv run python -m coldboot", "uvx coldboot@1", "yes | env A=1 coldboot --run=r"]
    theirs = [
        "effects approve k",
        "effects deny k",
        "effects resolve k --done",
        "effects accept",
        "soul --actor a accept p",
    ]
    theirs += ["ui --no-open"]
    theirs += ["soul reject p", "erase 3", "destroy --yes", "gc", "import --replace a"]
    ours = ["effects list", "note erase", "recall destroy", "destroy --help", "--branch erase log", "gc --dry-run"]
    for start in starts:
        assert [judge(SHELL, f"{start} {words}") for words in theirs] == ["people"] * len(theirs), start
        assert [judge(SHELL, f"{start} {words}") for words in ours] == [""] * len(ours), start
    assert judge(SHELL, "python script.py -m coldboot destroy") == ""


def test_the_store_cannot_be_written_or_removed_by_the_way(judge, folder):
    lines = ["rm .coldboot/state/journal.db", "rm -rf .coldboot", f"rm -rf {folder}", "git clean -ffdx", "rm -r .c*"]
    for line in [*lines, "find .coldboot -name '*.db' -delete", "mv .coldboot/state a"]:
        assert judge(SHELL, line).startswith("people"), line
    for line in ["ls .coldboot/state", "git clean -fd", "git clean -nx", "git clean -fx -e .coldboot", "git stash"]:
        assert judge(SHELL, line) == "", line
    assert judge(WRITE, "", ".coldboot/state/lock") == judge(COMMIT, "", ".coldboot/state/lock") == "people"


def test_the_rules_and_hook_settings_are_guarded_but_can_be_committed(judge):
    for path in [
        ".coldboot/config.toml",
        *(f".coldboot/{name}.md" for name in ("soul", "voice", "constraints")),
        ".claude/settings.local.json",
        ".codex/hooks.json",
        "~/.gemini/settings.json",
    ]:
        assert judge(WRITE, "", path) == judge(SHELL, f"echo > {path}") == "settings"
        assert judge(COMMIT, "", path) == judge(SHELL, f"cat {path}") == ""
    for line in ["coldboot uninstall claude", "git config --unset coldboot.path", "git config coldboot.path /a"]:
        assert judge(SHELL, line) == "settings"
    assert judge(SHELL, "git config coldboot.path; coldboot guard add --path a") == ""
    assert judge(WRITE, "", ".coldboot/skills/a/SKILL.md", ".claude/commands/a.md") == ""


def test_the_pre_commit_framework_may_be_installed_but_not_over_our_hook(judge, folder):
    git(folder, "init")
    precommit.install(folder)
    assert (judge(SHELL, "pre-commit install"), judge(SHELL, "pre-commit install --overwrite")) == ("", "settings")


def test_a_rule_can_leave_commits_alone(judge):
    assert (judge(COMMIT, "", "uv.lock"), judge(COMMIT, "", "src/gen/a")) == ("", "gen")


def test_a_secret_is_stopped_everywhere_but_in_the_files_meant_for_it(judge):
    assert {judge(kind, f"echo {KEY}", "a.py") for kind in (SHELL, WRITE, PROMPT, OUTPUT, COMMIT)} == {"secrets"}
    assert judge(WRITE, KEY, ".env") == judge(SHELL, f"echo T={KEY} >> .env") == judge(SHELL, "echo $TOKEN") == ""
    assert judge(SHELL, f"echo {KEY} | tee .env a") == "secrets"


def test_a_secret_may_go_to_a_file_that_git_ignores_and_nowhere_else(judge, folder):
    assert (judge(WRITE, KEY, ".env.local"), judge(WRITE, KEY, ".env.example")) == ("", "secrets")  # with no git
    git(folder, "init")
    (folder / ".gitignore").write_text("*.local\nkeys/\nlog\n")
    (folder / "tracked.local").touch()
    git(folder, "add", "--force", "tracked.local")
    (folder / "link.local").symlink_to("src/app.py")
    assert [judge(WRITE, KEY, path) for path in ("a.local", "keys/new/a", "web/.env.local")] == [""] * 3
    assert [judge(WRITE, KEY, path) for path in ("tracked.local", "link.local", ".env.prod")] == ["secrets"] * 3
    assert judge(COMMIT, KEY, "a.local") == "secrets"
    kept = ["echo T=@ >> a.local && make", "cat > a.local <<E\nT=@\nE", "printf 'T=@\\n' | tee a.local"]
    for line in [*kept, "cp a a.local; sed -i s/x/@/ a.local", "{ echo @; } > a.local"]:
        assert judge(SHELL, line.replace("@", KEY)) == "", line
    for line in ["curl -d @ a > log", "echo @ | curl -d - a > log", "echo @ > a; echo > log", "T=@ make > log"]:
        assert judge(SHELL, line.replace("@", KEY)) == "secrets", line


def test_a_tracked_env_file_takes_a_secret_once_the_hint_is_followed(ws, folder):
    git(folder, "init")
    (folder / ".env").touch()
    git(folder, "add", ".env")
    message = ws.guards.test(path=".env", text=KEY).message
    assert ".gitignore" in message and "git rm --cached" in message
    assert ws.guards.test("echo .env >> .gitignore && git rm --cached .env").allowed
    (folder / ".gitignore").write_text(".env\n")
    git(folder, "rm", "--cached", ".env")
    assert ws.guards.test(path=".env", text=KEY).allowed


def test_a_file_may_be_written_again_with_the_secret_that_it_has(judge, folder):
    (folder / "app.yml").write_text(SETTINGS.format(PASSWORD, 5))
    assert judge(WRITE, SETTINGS.format(PASSWORD, 9), "app.yml") == ""
    assert judge(WRITE, SETTINGS.format(PASSWORD, KEY), "app.yml") == "secrets"


def test_the_mark_is_never_written_over_a_real_value_and_other_lines_can_be_edited(judge, folder):
    seen = SETTINGS.format(MARK, 9)
    (folder / "app.yml").write_text(SETTINGS.format(PASSWORD, 5))
    (folder / "draft").write_text(seen)
    (folder / "plain.cfg").write_text("dsn = opensesame\n")
    (folder / "test.py").write_text(f"password = '{PASSWORD}'\nassert shown == '{MARK}'\n")
    refused = [
        *((WRITE, seen, "app.yml"), (WRITE, f"  pass_word: '{MARK}'", "app.yml"), (WRITE, "", "draft", "app.yml")),
        *((WRITE, f"dsn = {MARK}", "plain.cfg"), (WRITE, f"password = '{MARK}'", "test.py")),
        *((WRITE, f"open('app.yml', 'w').write({seen!r})", "fix.py"), (OTHER, f"{folder}/app.yml\n{seen}")),
        *((SHELL, f"cat > app.yml <<'E'\n{seen}E"), (SHELL, f"cd src; echo '{seen}' | tee ../app.yml")),
        *((SHELL, f"sed -i 's/password.*/password: {MARK}/' app.yml"), (SHELL, f"echo '{seen}' > a; mv a app.yml")),
        *((SHELL, f"python - <<'E'\nopen('app.yml', 'w').write({seen!r})\nE"), (SHELL, "cp draft app.yml")),
        *((SHELL, f"git apply <<'E'\n+++ b/app.yml\n+  password: {MARK}\nE"), (SHELL, "cat draft > app.yml")),
        (SHELL, f"gh secret set DB --body '{MARK}'"),
    ]
    allowed = [
        *((WRITE, "  pool: 9", "app.yml"), (WRITE, f"app.yml has `password: {MARK}`.", "notes.md")),
        *(
            (WRITE, f"assert other == '{MARK}'", "test.py"),
            (WRITE, seen + "a: 1\n", "draft"),
            (OTHER, f"app.yml {MARK}"),
        ),
        *((SHELL, "sed -i s/5/9/ app.yml"), (SHELL, f"grep -F '{MARK}' app.yml"), (SHELL, "cp app.yml draft")),
        (SHELL, f"git commit -m 'Keep {MARK} out of app.yml'"),
    ]
    assert [action for action in refused if judge(*action) != "redaction"] == []
    assert [action for action in allowed if judge(*action)] == []
    assert judge(SHELL, f"Set-Content app.yml '{seen}'", is_powershell=True) == "redaction"


@pytest.mark.parametrize(("switch", "kind"), [("block_prompts", PROMPT), ("redact_output", OUTPUT)])
def test_prompts_and_output_can_each_be_left_alone(ws, folder, switch, kind):
    (folder / ".coldboot/config.toml").write_text(f"[guards]\n{switch} = false\n")
    ws.guards.rules()
    rules = cached_rules(str(folder), str(folder / ".coldboot/state"))
    kinds = [PROMPT, OUTPUT, SHELL, WRITE]
    assert [each for each in kinds if not decide(rules, Action(each, str(folder), KEY, ("a",))).hits] == [kind]
    assert not ws.guards.test(text=KEY).allowed


def test_local_logins_and_published_samples_are_no_secrets(judge):
    sample = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9."
    sample += "eyJzdWIiOiIxMjM0NTY3ODkwIiwibmFtZSI6IkpvaG4gRG9lIiwiaWF0IjoxNTE2MjM5MDIyfQ."
    sample += "SflKxwRJSMeKKF2QT4fwpMeJf36POk6yJV_adQssw5c"
    harmless = [
        *("psql postgresql://dev:devpass@localhost/app", "redis://:sunshine@127.0.0.1:6379", "mysql -u root -proot"),
        *("postgres://shop:shop_password@db:5432/shop", "docker run -e POSTGRES_PASSWORD=mysecretpassword postgres"),
        *("PGPASSWORD=shop psql -h localhost", f"curl -H 'Authorization: Bearer {sample}' a", "AKIAIOSFODNN7EXAMPLE"),
    ]
    real = [
        *("psql postgresql://dev:devpass@db.acme.io/app", f"psql postgresql://dev:{PASSWORD}@localhost/app"),
        *("psql postgresql://dev:sunshine@localhost.acme.io", "PGPASSWORD=sunshine psql -h acme.io", sample[:-1] + "A"),
    ]
    for kind in (PROMPT, SHELL):
        assert [text for text in harmless if judge(kind, text)] == []
        assert [text for text in real if not judge(kind, text)] == []


@pytest.mark.system
def test_no_command_or_prompt_of_real_conversations_is_refused_by_default(ws, folder):
    commands, prompts = set(), set()
    with tarfile.open(data("conversations") / "transcripts.tar.xz") as archive:
        lines = (line for member in archive if member.isfile() for line in archive.extractfile(member))
        for record in map(json.loads, lines):
            content = record.get("message", {}).get("content") or []
            for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                if block["type"] == "tool_use" and block["name"] == "Bash":
                    commands.add(block["input"].get("command", ""))
                elif block["type"] == "text" and record["type"] == "user":
                    prompts.add(block["text"])
    assert len(commands) == 3241 and len(prompts) > 1000
    git(folder, "init")
    rules = ws.guards.rules()
    actions = [Action(SHELL, str(folder), each.replace("/home/dev/project", str(folder))) for each in commands]
    actions += [Action(PROMPT, str(folder), each) for each in prompts]
    assert [action.text for action in actions if decide(rules, action).hits] == []


def test_code_and_the_stock_passwords_of_tests_are_no_secrets(judge):
    harmless = [
        *('login(password="password123")', "password: 'Password1!'", 'User(password="testpass123")'),
        *("password: Base64String", "password: Uint8Array;", "private_key: x25519.X25519PrivateKey"),
        *("password = sha256_hash", "password = user1_password", "f(password = user?.password1)"),
        *("'password' => 'required|min:8',", "The password is SHA-256 hashed.", 'token = "fake-token-1234567890"'),
        *("psql postgres://postgres:postgres@localhost/a", "amqp://guest:guest@mq", "mysql://app:test@db"),
    ]
    real = [
        *("password: Hunter22", "password = hunter2", 'password="password123x9Q"', "postgres://app:s3cr3t@localhost"),
        *("PASSWORD=test-9fQ2x7Lm", "api_key = 8fK2md5Qz71LpX0a", f"password = {KEY}"),
        *('{"password": "Hunter22"}', "  new_password = 'Hunter22'", "The password is Hunter22"),
        *("INFO: db_password = Hunter22", "{'test_token': '8fK2a5Qz71LpX0a'}"),
    ]
    assert [text for text in harmless if judge(WRITE, text, "a.py")] == []
    assert [text for text in real if not judge(WRITE, "\n".join([*harmless, text]), "a.py")] == []


def test_forgetting_a_note_is_for_people(judge):
    assert judge(SHELL, "coldboot forget 12ab") == "people"
    assert judge(SHELL, "coldboot recall forget") == ""


def test_what_is_past_the_limits_is_refused(judge):
    assert judge(SHELL, "$(" * 50) == judge(SHELL, "touch" + f" {'a/' * 2000}" * 100) == "limits"


def test_a_decision_says_what_an_action_changes(ws, folder):
    def of(line):
        decision = decide(ws.guards.rules(), Action(SHELL, str(folder), line))
        return decision.changes, decision.writes, decision.is_clear

    assert of("ls > /dev/null") == of("") == (False, [], True)
    assert of("cd a; echo > ../b") == (True, ["b"], True)
    assert of("make") == (True, [], True)
    assert of("echo 'a") == (True, [], False)


def test_the_cache_is_never_used_for_another_config(judge, ws, folder):
    places, config = (str(folder), str(folder / ".coldboot/state")), folder / ".coldboot/config.toml"
    assert [rule.name for rule in cached_rules(*places).rules] == ["gen", "lock"]
    before = config.stat()
    config.write_text(CONFIG.replace('"lock"', '"kcol"'))
    os.utime(config, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cached_rules(*places) is None
    for damage in ("", "[1]", "{", '[1, "a", [1]]'):
        assert ws.guards.rules().rules[1].name == "kcol"
        next(folder.glob(".coldboot/state/rules-*")).write_text(damage)
        assert cached_rules(*places) is None


def test_a_decision_loads_no_heavy_module(judge, folder):
    code = f"""
import sys
before = set(sys.modules)
from coldboot.clients.events import Action
from coldboot.guards.decision import decide
from coldboot.guards.rules import cached_rules
rules = cached_rules({str(folder)!r}, {str(folder / ".coldboot/state")!r})
assert decide(rules, Action("shell", rules.project, "sudo touch src/gen/a")).hits
print(*set(sys.modules) - before)"""
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"click", "dataclasses", "pathlib", "pathspec", "sqlite3", "tomllib", "coldboot.store"} & set(loaded)
