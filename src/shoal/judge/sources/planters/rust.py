"""Makes Rust's tests fail. The body becomes an inner function, so `return` and `?` come back to the assertion."""

import re
from collections.abc import Iterator

from shoal.judge.sources.declaration import Declared
from shoal.judge.sources.finders.rust import find
from shoal.judge.sources.planters.values import RandomValues
from shoal.judge.sources.syntax import ParsedFile, Splice, field, insert, text

_HARMLESS = re.compile(
    r"(?:(?:tokio::|async_std::|actix_rt::|actix_web::)?test|cfg|allow|warn|deny|expect|ignore|inline|doc"
    r"|rustfmt::skip|(?:serial_test::)?serial)(?:[(=].*)?|cfg_attr\(.*,ignore(?:=.*)?\)"
)


def plant(file: ParsedFile, values: RandomValues) -> Iterator[tuple[Declared, list[Splice]]]:
    for declared, item in find(file):
        if not item or not (body := item.node.child_by_field_name("body")):
            continue
        result = field(item.node, "return_type")
        is_plain = all(_HARMLESS.fullmatch(each) and "should_panic" not in each for each in item.attributes)
        # An attribute inside the body would move to the inner function.
        if not is_plain or field(item.node, "parameters") != "()" or result == "!" or "should_panic" in text(body):
            continue
        inner, kept, (first, second) = values.word(), values.word(), values.numbers()
        is_async = any(child.type == "function_modifiers" and "async" in text(child) for child in item.node.children)
        header = f"{'async ' * is_async}fn {inner}(){f' -> {result}' if result else ''}"
        call, failure = f"{inner}(){'.await' * is_async};", f"assert_eq!({first}, {second});"
        ending = f"let {kept} = {call} {failure} {kept}" if result else f"{call} {failure}"
        yield declared, [insert(body.start_byte, f"{{ {header} "), insert(body.end_byte, f" {ending} }}")]
