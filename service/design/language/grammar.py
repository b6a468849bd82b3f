"""A formula's text as a tree. Nothing in it is ever evaluated."""

from functools import cache
from typing import TYPE_CHECKING, Any

from service.runtime.errors import UnusableError, quote

if TYPE_CHECKING:
    from lark import Lark

# One grammar serves terms and arithmetic, with R's precedence. Their meanings differ later.
_GRAMMAR = r"""
start: sum "~" sum ("|" sum)?
?sum: product ((PLUS | MINUS) product)*
?product: interaction ((STAR | SLASH) interaction)*
?interaction: signed (COLON signed)*
?signed: power | (PLUS | MINUS) signed
?power: atom (CARET signed)?
?atom: number | column | text | dot | call | brackets
number: NUMBER
column: NAME | QUOTED
text: STRING
dot: DOT
brackets: "(" sum ")"
call: NAME "(" (_argument ("," _argument)*)? ")"
_argument: sum | keyword
keyword: NAME "=" sum

PLUS: "+"
MINUS: "-"
STAR: "*"
SLASH: "/"
COLON: ":"
CARET: "^" | "**"
DOT: "."
NUMBER.2: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?/
NAME.1: /(?:[^\W\d]|\.[^\W\d])[\w.]*/
QUOTED: /`(?:\\`|[^`])+`/
STRING: /"[^"]*"|'[^']*'/
%ignore /\s+/
"""
_MAX_DEPTH = 50
_QUOTING = "Put a column's name between backticks if it holds spaces or signs."


@cache
def _parser() -> "Lark":
    from lark import Lark

    return Lark(_GRAMMAR, parser="lalr", lexer="basic", propagate_positions=True)


def invalid(position: int | None, detail: str) -> UnusableError:
    place = "" if position is None else f", at character {position + 1}"
    return UnusableError("invalid_formula", f"In the formula{place}: {detail}")


def tree_of(text: str) -> Any:
    from lark import Tree, UnexpectedInput, UnexpectedToken

    if "~" not in text:
        raise invalid(None, "there is no ~. Write target ~ terms, such as price ~ size + town.")
    try:
        tree = _parser().parse(text)
    except UnexpectedInput as error:
        if isinstance(error, UnexpectedToken) and error.token.type == "$END":
            missing = "a closing bracket" if "RPAR" in error.expected else "a term"
            raise invalid(len(text), f"it ends where {missing} should follow.") from None
        at = error.pos_in_stream or 0
        raise invalid(at, f"{quote(text[at:], 20)} was not expected. {_QUOTING}") from None
    level = [tree]
    for _ in range(_MAX_DEPTH):
        level = [child for node in level for child in node.children if isinstance(child, Tree)]
    if level:
        raise invalid(level[0].meta.start_pos, "it is nested too deeply. Use fewer brackets.")
    return tree
