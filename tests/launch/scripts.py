"""Random bash scripts that only assign, branch and loop, and then call `python train.py`."""

NUMBERS = ["A", "B", "GPUS"]
TEXTS = ["NAME", "OPTS"]
PREAMBLE = 'A=3\nB=12\nGPUS=8\nNAME="run/a.b"\nOPTS="--x 1"\nARGS=(--y "two words")\n'


def arithmetic(rng, depth=2):
    if not depth or rng.random() < 0.3:
        name = rng.choice(NUMBERS)
        return rng.choice(
            [str(rng.randint(0, 40)), name, f"${name}", f"${{{name}}}", "0x1f", "010"]
        )
    left = arithmetic(rng, depth - 1)
    right = arithmetic(rng, depth - 1)
    space = rng.choice(["", " "])
    forms = [
        f"{left}{space}{rng.choice(['+', '*', '<', '>=', '==', '&&', '|'])}{space}{right}",
        f"{left} - {right}",
        f"({left}){space}{rng.choice('/%')}{space}{rng.randint(1, 9)}",
        f"({left})",
        f"-({left})",
        f"{left} ? {right} : 7",
        f"2**{rng.randint(0, 12)}",
    ]
    return rng.choice(forms)


def expansion(rng):
    name = rng.choice(NUMBERS + TEXTS)
    forms = [
        f"${{{name}}}",
        f"${{{name}:-5}}",
        f"${{UNSET:-${name}}}",
        "${UNSET-a b}",
        f"${{{name}:+on}}",
        f"${{#{name}}}",
        "${NAME%.*}",
        "${NAME##*/}",
        "${NAME/a/o}",
        "${NAME:1:3}",
        "${ARGS[0]}",
        "${#ARGS[@]}",
        f"$(({arithmetic(rng)}))",
    ]
    return rng.choice(forms)


def word(rng):
    def part():
        plain = rng.choice(["x", "1e-4", "--flag", "a/b", "k=v", "0.5"])
        quoted = f'"{expansion(rng)}{rng.choice(["", " ", "-", " z"])}"'
        literal = rng.choice(["'$A b'", '"\\$A"', "\\ ", '""', "'\"'"])
        return rng.choice([plain, plain, expansion(rng), expansion(rng), quoted, literal])

    return "".join(part() for _ in range(rng.choice([1, 1, 2, 3])))


def words(rng):
    whole = ['"${ARGS[@]}"', "${ARGS[@]}", '"${ARGS[*]}"', "$OPTS", '"$OPTS"']
    chosen = [rng.choice([word(rng), word(rng), *whole[: rng.randint(0, 5)]]) for _ in range(4)]
    return rng.choice([" ", "  ", " \\\n    ", "\t"]).join(chosen[: rng.randint(1, 4)])


def condition(rng):
    number = rng.choice(NUMBERS)
    comparison = rng.choice(["-eq", "-gt", "-le", "-ne"])
    forms = [
        f"[ ${number} {comparison} {rng.randint(0, 12)} ]",
        f"[[ ${number} {comparison} 8 && -n $NAME ]]",
        f'[ "$NAME" {rng.choice(["=", "!="])} "run/a.b" ]',
        "[[ $NAME == run* ]]",
        '[ -z "$OPTS" ]',
        f"(({arithmetic(rng, 1)}))",
        f"! [ ${number} -lt 5 ]",
        "true",
    ]
    return rng.choice(forms)


def statement(rng, depth=2):
    number = rng.choice(NUMBERS)
    text = rng.choice(TEXTS)
    forms = [
        lambda: f"{number}=$(({arithmetic(rng)}))",
        lambda: f"export {number}={rng.randint(0, 64)}",
        lambda: f"{number}=${{{number}:-2}}",
        lambda: f"(({number} += 2))",
        lambda: f"{text}={word(rng)}",
        lambda: f'{text}+=" {expansion(rng)}"',
        lambda: f'{text}="${text} --more \\\n  {expansion(rng)}"',
        lambda: f"ARGS=({words(rng)})",
        lambda: f"ARGS+=(\n  --z {word(rng)}  # a comment\n)",
        lambda: f"echo {word(rng)} > /dev/null  # {number}=1",
        lambda: f"({number}=99)",
        lambda: f'eval "{number}={rng.randint(1, 9)}"',
    ]
    if depth:
        inner = statement(rng, depth - 1)
        other = statement(rng, depth - 1)
        forms += [
            lambda: f"if {condition(rng)}; then\n  {inner}\nelse\n  {other}\nfi",
            lambda: f"{condition(rng)} {rng.choice(['&&', '||'])} {number}={rng.randint(1, 9)}",
            lambda: f"for A in 1 2 4; do\n  {inner}\ndone",
            lambda: f"case ${number} in\n  8|3)\n  {inner}\n  ;;\n  *)\n  {other}\n  ;;\nesac",
            lambda: f"f{depth}() {{\n  local B=$1\n  {inner}\n}}\nf{depth} {rng.randint(1, 9)}",
        ]
    return rng.choice(forms)()


def draw_script(rng):
    body = "\n".join(statement(rng) for _ in range(rng.randint(0, 6)))
    command = f"python train.py {words(rng)}"
    endings = [
        command,
        f"{command} 2>&1 | cat",
        f"A=77 {command}",
        'COMMAND="python train.py --n $A --g ${GPUS}"\n$COMMAND',
        "COMMAND=\"python train.py --n \\$A 'a b'\"\neval $COMMAND",
        "export B\nbash -c 'python train.py --b $B'",
    ]
    return f"{PREAMBLE}{body}\n{rng.choice([command, command, *endings])}\n"
