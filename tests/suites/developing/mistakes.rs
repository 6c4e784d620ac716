//! Errors that point into the manifest, and help with typing.

use std::process::Command;

use super::blank;
use crate::support::assert_contains;

#[test]
fn an_error_shows_its_line_and_points_at_the_place() {
    let project = blank();
    let job = |dialect: &str, line: &str| {
        format!(
            "apiVersion: weir.dev/v1alpha1\nkind: StreamingJob\nmetadata: {{name: job}}\nspec:\n  dialect: {dialect}\n  \
             sources: [{{name: rows, generator: {{}}}}]\n  sinks: [{{name: out, from: step, console: {{}}}}]\n  steps:\n    \
             - name: step\n      sql: |\n        SELECT id,\n{line}\n"
        )
    };
    for (dialects, line, marked) in [
        (&["DataFusion", "Spark"][..], "          idd FROM rows", "idd"),
        (&["DataFusion", "Spark"], "          time FROM rowz", "rowz"),
        (&["DataFusion", "Spark"], "          lenght('a') AS n FROM rows", "lenght"),
        (&["DataFusion", "Spark"], "          time FROM rows WHERE id = 1 oops oops", "oops"),
        (&["DataFusion", "Spark"], "          1 AS zz FROM rows UNION ALL SELECT 1, zz FROM rows", "zz"),
        (&["DataFusion"], "          time FROM rows GROUP BY id", "time"),
    ] {
        for dialect in dialects {
            project.write("job.yaml", job(dialect, line));
            let column = if marked == "zz" { line.rfind(marked) } else { line.find(marked) }.unwrap();
            let carets = format!("{}{}", " ".repeat(column), "^".repeat(marked.len()));
            let excerpt = format!("\n   --> job.yaml:12:{}\n 12 | {line}\n    | {carets}\n", column + 1);
            assert_contains(&project.weir(&["validate", "job.yaml"]).expect(2).stderr, &excerpt);
        }
    }
    project.write("job.yaml", job("Spark", "          1 AS one FROM rows\n      windw: {length: 1s}"));
    assert_contains(
        &project.weir(&["run", "job.yaml"]).expect(2).stderr,
        " 13 |       windw: {length: 1s}\n    |       ^^^^^\n",
    );
    project.write("job.yaml", job("Spark", "        time FROM rows -- few\n        WHERE id < 9").replace('|', ">"));
    assert_contains(&project.weir(&["validate", "job.yaml"]).expect(0).stderr, "YAML joins line 12 with the next");
    project.write("job.yaml", "a: 1\na: 2\n");
    let twice = project.weir(&["validate", "job.yaml"]).expect(2).stderr;
    assert!(twice.contains("duplicate") && !twice.contains("Policy"), "{twice}");
    project.write("job.yaml", "spec:\n  a: 1\n b: 2\n");
    assert_contains(&project.weir(&["validate", "job.yaml"]).expect(2).stderr, " 3 |  b: 2\n");
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = blank().weir(&["completions", "bash"]).expect(0).stdout;
    for (words, expected) in [("weir prev", "preview\n"), ("weir state --sn", "--snapshot\n")] {
        let complete = format!(
            "{script}\nCOMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))\n\
             _weir weir \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo \"${{COMPREPLY[@]}}\""
        );
        assert_eq!(Command::new("bash").args(["-c", &complete]).output().unwrap().stdout, expected.as_bytes());
    }
}
