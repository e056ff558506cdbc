// Wordcount counts words inside a fixed memory budget, and gets exact counts
// even when tasks fail.
//
//	wordcount [-parallelism N] [-memory MiB] [-fail N] [-top N] [-config FILE] [PATH...]
//
// A word is a run of bytes between ASCII white space. A PATH is a file, a folder
// or - for standard input; with none, a built-in text is counted. The output is
// count<TAB>word, most frequent first and then in byte order.
//
// job.go is the part to copy. The budget bounds the words in flight between
// tasks; the table of distinct words comes on top.
package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"os"
)

func main() {
	log.SetFlags(0)
	opts, err := parseFlags(os.Args[1:])
	if err == nil {
		err = run(context.Background(), opts, os.Stdin, os.Stdout, log.Default())
	}
	if err != nil {
		log.Fatal("wordcount: ", err)
	}
}

func run(ctx context.Context, opts options, stdin io.Reader, stdout io.Writer, status *log.Logger) error {
	for _, key := range opts.Unused {
		status.Printf("%s has no effect with the other settings", key)
	}
	inputs, err := findInputs(opts.paths, stdin)
	if err != nil {
		return err
	}
	for i, in := range inputs {
		if in.isStream && opts.fail > 0 {
			var remove func()
			if inputs[i], remove, err = spool(in); err != nil {
				return fmt.Errorf("keeping a copy of %s for -fail: %w", in.name, err)
			}
			defer remove()
		}
	}
	counts, err := countWords(ctx, opts, inputs, status)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(stdout)
	for _, e := range mostFrequent(counts, opts.top) {
		fmt.Fprintf(out, "%d\t%s\n", e.count, e.word)
	}
	return out.Flush()
}
