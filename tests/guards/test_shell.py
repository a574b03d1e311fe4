"""The commands here are data. They are parsed, and never run."""

import json
import random
from pathlib import Path

import pytest
from support.thorough import beyond

from coldboot.guards.shell import TooComplex
from coldboot.guards.shell.calls import Script
from coldboot.guards.shell.options import Shape
from coldboot.guards.writes import only_reads, writes

CASES = json.loads((Path(__file__).parent / "shell.json").read_text())
PUSH = "git push --force"


def runs(rule, line, **options):
    return any(Shape(rule.split()).covers(Shape(call.words)) for call in Script(line, "/p", **options).calls)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["command"][:50])
def test_the_shared_cases(case):
    assert runs(case["rule"], case["command"]) == case["match"], case["why"]
    assert Script(case["command"], "/p").problems == []


# @ stands for the command that the rule names.
CODE = [
    *("a; @", "a || @", "a | @", "a |& @", "a & @", "a &&\n@", "a |\n@", "! @", "{ @; }", "((a); @)", "a\r\n@\r\n"),
    *("while a; do @; done", "until @; do a; done", "if a; then b; elif c; then d; else @; fi", "coproc @"),
    *("for x do @; done", "for ((i=0; i<3; i++)); do @; done", "for x in $(@); do a; done", "for x\nin a\ndo @\ndone"),
    *("select x in a; do @; done", "case $x in a|b) c;; (d) @;; esac", "case $(@) in a) b;; esac"),
    *("case x in\n a) b ;&\n *) c\nesac; @", "echo $(case x in a) @;; esac)", "case x in esac; @"),
    *("f() { @; }", "f () ( @ )", "function f { @; }", "function f() { @; }", "time (@)", "time -p { @; }"),
    *("echo `@`", 'echo "`@`"', r"echo `echo \`@\``", "x=$(@)", "x=(a $(@))", "export x=$(@)", "a > $(@)"),
    *("echo ${x:-$(@)}", 'echo "${x:-"$(@)"}"', "echo $((1 + $(@)))", "echo $( (@) )", "echo $((@) | a)"),
    *("diff <(@) b", "a > >(@)", "[[ -n $(@) ]]", "[[ a < b && c =~ ^(d|e)$ ]] && @", "(( a << 2 ))\n@"),
    *(
        "cat <<E\n$(@)\nE",
        "cat <<E\n'`@`'\nE",
        "cat <<-E\n\ta\n\tE\n@",
        "cat <<A <<B\na\nA\nb\nB\n@",
        "cat <<E; @\na\nE",
    ),
    *("bash <<E\n@\nE", "sh -s <<'E'\n@\nE", "cat <<'E' | sudo bash\n@\nE", "bash <<< '@'", "echo '@' | sh"),
    *(r"printf 'a\n@\n' | bash", 'cat <<< "$(@)"', "x=$(cat <<E\na\nE); @", "echo a#b; @", "echo $#; @", "a # it's\n@"),
    *("echo ${#x}; @", r"echo \'; @", r'echo "\""; @', r"echo $'\''; @", r"echo 'a\'; @", "ls !(a|b); @"),
    *("> log @", "2>&1 @", "@>log", "A=1 B='2 3' c[0]=4 @", "@ &>log", "@ <in", "@;"),
    *("bash -lc '@'", "sh -e -o pipefail -c '@' x", "bash -euo pipefail -c '@'", "/bin/zsh +x -c -- '@'"),
    *("""bash -c "sh -c '@'" """, r"bash -c $'a\n@'", "eval @", "eval 'a; @'", "trap '@' EXIT", "su me -c '@'"),
    *("sudo -E -u me -- @", "sudo --user=me A=1 @", "sudo -ume @", "env - A=1 @", "env -i @", "env -S '@'"),
    *("nice -n 5 @", "nice -5 @", "timeout --signal KILL 5s @", "/usr/bin/time -f %e @", "command @", "exec -a x @"),
    *("xargs -I {} @", "xargs -0 -P4 -I{} sh -c '@'", "xargs -i @", "stdbuf -oL @", "flock /l @", "flock /l -c '@'"),
    *(r"find . -exec @ {} \;", "find . -exec a {} + -execdir @ ';'", "watch -n 5 '@'", "setsid nohup @"),
    *("uv run @", "uv -q run --with x -- @", "npx -y @", "poetry run @", "conda run -n e @", "coldboot once k -- @"),
    *("C='@'; $C", 'eval "$(echo @)"', """bash -c "$(cat <<'E'\n@\nE\n)" """, 'C="@"; eval "$C"'),
]
DATA = [
    *("echo @", "echo '@'", 'echo "a; @"', r"echo a\; @", r'echo "\$(@)"', r"echo \`@\`", "echo $'a\\n@'", "# @"),
    *("a;# @", "x='@'", "x=(@)", "x=(\n a # b)\n @\n)", "echo ${x:-@}", "echo ${x:-'$(@)'}", "for x in @; do a; done"),
    *("case x in '@') a;; esac", "[[ a && @ ]]", "cat <<E\n@\nE", "cat <<'E'\n$(@)\nE", 'cat <<"E"\n`@`\nE'),
    *("cat <<\\E\n$(@)\nE", "cat <<E\n\\$(@)\nE", "cat <<E\n E\nEE\n@\nE", "cat <<E\n@", "cat <<A <<B\nA\n@\nB"),
    *("cat <<< '@'", "python <<E\n@\nE", "bash x.sh <<E\n@\nE", "python -c '@'", "bash x.sh -c '@'", "bash -c a '@'"),
    *("bash -n -c '@'", "command -v @", "echo '@' | cat", "echo '@' > x.sh", "find . -name '@'", "'@'", "echo do @"),
    *("sudo echo @", "xargs echo @", "coldboot note -- @", "coldboot guard test '@'", "echo \\\n@", "'if' @"),
]


@pytest.mark.parametrize("form", CODE)
def test_a_command_is_found_wherever_bash_would_run_it(form):
    assert runs(PUSH, form.replace("@", PUSH))
    assert Script(form.replace("@", PUSH), "/p").problems == []


@pytest.mark.parametrize("form", DATA)
def test_data_is_not_a_command(form):
    assert not runs(PUSH, form.replace("@", PUSH))
    assert Script(form.replace("@", PUSH), "/p").problems == []


@pytest.mark.parametrize(
    ("rule", "line", "expected"),
    [
        (PUSH, r"""\git pu''sh --f"or"c\e""", True),
        (PUSH, r"$'\x67it' $'\u0070ush' --for" + "\\\nce", True),
        (PUSH, "$(which git) -c a=b --no-pager --git-dir x push --force", True),
        (PUSH, "F=--force; git push $F", True),
        (PUSH, "F=--force; git push '$F'", False),
        (PUSH, "git stash push --force", False),
        (PUSH, "git -C push fetch --force", False),
        (PUSH, "git push > --force", False),
        ("git push -f", "git -C x push -uf origin", True),
        ("git commit --no-verify", "git commit -m --no-verify", False),
        ("git commit --no-verify", "git commit -- --no-verify", False),
        ("git commit -n", "git commit -amnope", False),
        ("git checkout -- .", "git checkout HEAD -- .", True),
        ("git -c a=b", "git -c a=b commit", True),
        ("git --no-pager log", "git log", False),
        ("git commit -C", "git -C x commit", False),
        ("rm -rf", "rm -f x -r", True),
        ("rm -rf", "rm -vfr x", True),
        ("rm -rf", "rm -r x", False),
        ("kill -9", "kill -9 1", True),
        ("kill -9", "kill -19 1", False),
        ("grep -r", "grep -e -r file", False),
        ("grep -r", "grep -- -r file", False),
        ("grep -r", "grep -A3 -r x", True),
        ("grep -r", "git grep -r x", False),
        ("find -delete", "find . -delete", True),
        ("find -delete", "find . -type d -ls -name x", False),
        ("deploy --env prod", "./bin/deploy --env=prod", True),
        ("deploy --env=prod", "deploy --env prod", True),
        ("deploy --env=prod", "deploy --env=test prod", False),
        ("deploy --env", "deploy --env=test", True),
        ("deploy.sh", "bash -x scripts/deploy.sh", True),
        ("python pip install", "python -m pip install x", True),
        ("python manage.py flush", "python ./manage.py flush", True),
        ("prisma reset", "npx prisma@5 migrate reset", True),
        ("sudo", "a | sudo tee x", True),
    ],
)
def test_a_rule_matches_words_and_not_their_spelling(rule, line, expected):
    assert runs(rule, line) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("dotenv run @", True),
        ("./retry -n 3 @", True),
        ("retry 3 -- @", True),
        ("retry '@'", True),
        ("retry echo @", False),
        ("dotenv get @", False),
    ],
)
def test_a_project_can_name_its_own_wrappers(line, expected):
    assert runs(PUSH, line.replace("@", PUSH), wrappers=[["dotenv", "run"], ["retry"]]) == expected
    assert not runs(PUSH, line.replace("@", PUSH))


@pytest.mark.parametrize(
    "form", ["echo it's; @", 'echo "a; @', "echo `a; @", "(@", "a); @", "echo $(@", "a >; @", "a (@)"]
)
def test_bad_syntax_is_reported_and_the_rest_is_still_read(form):
    assert runs(PUSH, form.replace("@", PUSH))
    assert Script(form.replace("@", PUSH), "/p").problems


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("a > x 2>> y &> z >| w 3<> v >& u", "x y z w v u"),
        ("a < x 2>&1 >&- > /dev/null; [[ a > b ]]; (( a > b )); echo '>' c", ""),
        ("{ a; } > x; (b) > y; while a; do b; done > z", "x y z"),
        ("cd d && a > x; (cd e; touch y); touch z; cd -; touch w", "d/x d/e/y d/z w"),
        ("pushd d; touch x; popd; bash -c 'cd e'; touch y; env -C f touch z", "d/x y f/z"),
        ("cd $UNKNOWN; touch x /p/y $OTHER/z", "y"),
        ('cd d; touch "$PWD/x" $(pwd)/y; F=z; touch ${F}', "d/x d/y d/z"),
        ("a | sudo tee -a x y", "x y"),
        ("sed -i s/a/b/ x; sed -Ei.bak -e s/a/b/ y; sed -i '' s/a/b/ z; sed -n p w; perl -pi -e s/a/b/ v", "x y z v"),
        ("cp a x; cp a b d; cp -t e a; mv y z; ln -s a w", "x d/a d/b e/a y z w"),
        ("rm -f -- -x; truncate -s 0 y; dd if=a of=z; chmod +x w; touch -r a v", "-x y z w v"),
        (
            "git checkout main -- x; git -C d restore -s main y; git rm z; git mv v w; git checkout -- u",
            "x d/y z v w u",
        ),
        ("git checkout main; git checkout -b a b; git restore --staged x; git rm --cached y; git add z", ""),
        ("rsync -an a x; rsync --dry-run a y; rsync -a a z", "z"),
        ("curl -sSo x u; wget -O - u; sort -o y a; cat a; grep b c", "x y"),
        (r"find d -name a -exec rm {} \; ; find e -delete; find f", "d/${_} e/${_}"),
    ],
)
def test_plain_writes_are_seen_in_the_folder_where_they_land(line, expected):
    found = [path for call in Script(line, "/p").calls for path, _ in writes(call)]
    assert found == [f"/p/{path}" for path in expected.split()]


def test_only_known_readers_count_as_changing_nothing():
    def reads(line):
        return all(map(only_reads, Script(line, "/p").calls))

    assert all(
        map(
            reads, ["ls | wc -l", "git -C a log", "git branch -a", "bash -c 'cat a'", "coldboot boot", "node --version"]
        )
    )
    assert not any(map(reads, ["make", "git commit", "git branch a", "ls $(make)", "bash a.sh", "curl a | sh"]))


PIECES = [
    *"'\"`\\$(){}[]<>|&;#\n\t =!*~-\0é\ud800",
    "$(",
    "${",
    "$((",
    "))",
    "<<",
    "<<-",
    "<<<",
    "$'",
    ";;",
    "E",
    "\nE\n",
]
PIECES += [
    "case",
    "in",
    "esac",
    "for",
    "do",
    "done",
    "[[",
    "]]",
    "function",
    "time",
    "eval",
    "bash",
    "-c",
    "env",
    "-S",
    "find",
    "-exec",
    "xargs",
    "cd",
    "git",
    "mv",
    "sed",
    "-i",
]


def read_all(line, **options):
    try:
        for call in Script(line, "/p", wrappers=[["E"]], **options).calls:
            list(writes(call)), only_reads(call), Shape(call.words)
    except TooComplex:
        return False
    return True


def test_no_input_crashes_the_parser():
    chance = random.Random(6)
    seeds = [form.replace("@", PUSH) for form in CODE + DATA]
    for _ in range(4000):
        noise = [chance.choice(PIECES) + chance.choice(["", " "]) for _ in range(chance.randrange(12))]
        seed = chance.choice(seeds)
        start, end = sorted(chance.randrange(len(seed) + 1) for _ in range(2))
        assert read_all("".join(noise)) and read_all(seed[:start] + "".join(noise[:3]) + seed[end:])


def test_no_input_crashes_the_parser_of_cmd():
    chance = random.Random(7)
    pieces = [*'"^%!()&|<>@=/\\\n ', "if", "not", "exist", "do", "set", "ren", "robocopy", "del", "/s", "2>&1", "a"]
    for _ in range(3000):
        line = "".join(chance.choice(pieces) + chance.choice(["", " "]) for _ in range(chance.randrange(10)))
        assert read_all(f"cmd /c '{line}'"), line


def test_no_input_crashes_the_powershell_parser():
    chance = random.Random(7)
    pieces = [*"'\"`$(){}@|&;#\n =,>-.", "$a", "$(", "@'\n", "\n'@", "<#", "-Path", "-Name", "2>&1", "[IO.File]::Move"]
    pieces += ["sc", "ni", "ri", "cp", "mv", "ren", "gci", "iex", "saps", "Join-Path", "Expand-Archive", "cd", "''"]
    for _ in range(3000):
        line = "".join(chance.choice(pieces) + chance.choice(["", " "]) for _ in range(chance.randrange(10)))
        assert read_all(line, is_powershell=True), line
    assert not any(read_all(unit * 60_000, is_powershell=True) for unit in ("(", "a;", "iex "))


@pytest.mark.parametrize(
    "unit",
    beyond(
        3,
        ["(", "eval ", "a;", "$(", "${x:-", '"$(', "$((", "<(", "x=(", "sudo ", "cat <<E\n$(", "find -exec ", "E -a "],
        "system",
    ),
)
def test_past_the_limits_it_stops_and_does_not_overflow_the_stack(unit):
    assert not read_all(unit * 60_000 + "}" * (unit[1:2] == "{"))


def test_a_large_here_document_or_word_is_within_the_limits():
    assert runs(PUSH, "cat > a <<'E'\n" + "it's a line\n" * 50_000 + f"E\necho {'a' * 5_000_000}; {PUSH}")
