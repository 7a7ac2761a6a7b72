//! `kiln compile --state`, and the programs that use its libraries.

use crate::{Desk, assert_contains};

/// Gives the sum of each row so far.
const HISTORY: &str = "history (float[2, n] x, float[2, p] past) => (sums, present) <int64[1] along = {1}> {
    present = Concat <axis = 1> (past, x)
    sums = ReduceSum (present, along)
}";

const GROWING: &str = r#"
#include <assert.h>
#include "history.h"

static int allocations;

void *__real_aligned_alloc(size_t alignment, size_t size);

void *__wrap_aligned_alloc(size_t alignment, size_t size) {
    allocations++;
    return __real_aligned_alloc(alignment, size);
}

/* How often some steps from a length on allocate. */
static int run(history_context *context, int length, int steps) {
    const float x[2] = {1, 2};
    float sums[2];
    int before = allocations;
    while (steps-- > 0) {
        length++;
        assert(history_run(context, 1, x, sums) == KILN_OK && sums[0] == length && sums[1] == 2 * length);
    }
    return allocations - before;
}

int main(void) {
    const kiln_tensor step = {NULL, KILN_FLOAT, 2, {2, 1}};
    history_context *context, *other;
    assert(history_create(&context, 1) == KILN_OK && history_create(&other, 1) == KILN_OK);
    assert(run(context, 0, 1000) < 20);
    run(other, 0, 3);
    assert(history_reserve_state(context, &step, 3999) == KILN_OK && run(context, 1000, 3000) == 0);
    assert(history_reserve(context, &step) == KILN_OK && run(context, 4000, 1) == 0);
    assert(history_truncate(context, 10) == KILN_OK && run(context, 10, 5) == 0);
    assert(history_truncate(context, -1) == KILN_ERROR_SHAPE && history_truncate(NULL, 0) == KILN_ERROR_ARGUMENT);
    history_reset(context);
    history_reset(NULL);
    assert(run(context, 0, 5) == 0);
    run(other, 3, 1);
    history_destroy(context);
    history_destroy(other);
    return 0;
}
"#;

const SCRIPT: &str = r#"
import { load } from "./history.mjs";
const model = await load();
const step = () => console.log(String(model.run({ x: { data: Float32Array.of(1, 2), shape: [2, 1] } }).sums.data));
step(), step(), step(), model.truncate(1), step(), model.reset(), step();
"#;

const IN_AN_ARENA: &str = r#"
#include <assert.h>
#include "total.h"

int main(void) {
    static char arena[total_ARENA_BYTES];
    static float x[500] = {1}, before[500];
    total_context *context;
    assert(total_create_in(&context, arena, sizeof arena) == KILN_OK);
    for (int step = 0; step < 5; step++) assert(total_run(context, x, before) == KILN_OK && before[0] == -step);
    return 0;
}
"#;

fn run_c(desk: &Desk, source: &str, arguments: &str) {
    desk.write("main.c", source);
    desk.succeed("cc", &format!("-std=c99 -Wall -Wextra -Werror main.c {arguments} -o main"));
    desk.succeed(desk.path("main").to_str().unwrap(), "");
}

#[test]
fn a_cache_seldom_allocates_and_never_after_reserving() {
    let desk = Desk::with(HISTORY);
    let cpus = if cfg!(target_arch = "x86_64") { "--cpu x86-64,x86-64-v2" } else { "" };
    desk.kiln(&format!("compile model.onnxtxt -o history.o --state past=present {cpus}"));
    run_c(&desk, GROWING, "history.o -Wl,--wrap=aligned_alloc");
}

#[test]
fn javascript_resets_and_truncates() {
    let desk = Desk::with(HISTORY);
    desk.kiln("compile model.onnxtxt -o history.wasm --state past=present");
    desk.write("main.mjs", SCRIPT);
    assert_eq!(desk.succeed("node", "main.mjs"), "1,2\n2,4\n3,6\n2,4\n1,2\n");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_bound_on_an_arena_covers_the_state() {
    let desk = Desk::with("total (float[500] x, float[500] sum) => (y, next) { next = Add (sum, x)  y = Neg (sum) }");
    desk.kiln("compile model.onnxtxt -o total.o --target x86_64-none --state sum=next");
    run_c(&desk, IN_AN_ARENA, "total.o");
}

#[test]
fn info_tells_what_grows_in_place() {
    let desk = Desk::with(HISTORY);
    desk.kiln("compile model.onnxtxt -o libhistory.so --state past*=present*");
    assert_contains(
        &desk.kiln("info libhistory.so"),
        &["past: float[2, p] from present, growing in place along axis 1"],
    );
    desk.assert_fails("compile model.onnxtxt -o libhistory.so --state past", 2, &["INPUT=OUTPUT"]);
    desk.assert_fails(
        "compile model.onnxtxt -o libhistory.so --state past=y",
        1,
        &["model.onnxtxt", "no output \"y\""],
    );
}
