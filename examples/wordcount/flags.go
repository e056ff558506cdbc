package main

import (
	"flag"
	"fmt"
	"runtime"

	"github.com/headrace/headrace/config"
	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/restart"
)

const (
	maxParallelism = 1024    // the channels grow with its square
	maxMemory      = 1 << 20 // MiB
)

type options struct {
	config.Settings
	parallelism, fail, top int
	paths                  []string
}

func parseFlags(args []string) (o options, err error) {
	flags := flag.NewFlagSet("wordcount", flag.ExitOnError)
	flags.Usage = func() {
		fmt.Fprintln(flags.Output(), "usage: wordcount [flags] [PATH...]\nCounts the words of files, folders or - (standard input), or else of a built-in text.")
		flags.PrintDefaults()
	}
	flags.IntVar(&o.parallelism, "parallelism", min(runtime.GOMAXPROCS(0), 8), "run `N` readers and N counters")
	memory := flags.Int64("memory", 64, "the budget for words in flight, in `MiB`; if given, it goes over -config")
	flags.IntVar(&o.fail, "fail", 0, "make a task fail mid-stream `N` times")
	flags.IntVar(&o.top, "top", 10, "print the `N` most frequent words, or all for 0")
	file := flags.String("config", "", "read Flink's keys for memory, buffers and restarts from `FILE`")
	_ = flags.Parse(args) // exits on an error
	o.paths = flags.Args()
	switch {
	case o.parallelism < 1 || o.parallelism > maxParallelism:
		return o, fmt.Errorf("-parallelism is %d, want 1 to %d", o.parallelism, maxParallelism)
	case *memory < 1 || *memory > maxMemory:
		return o, fmt.Errorf("-memory is %d, want 1 to %d MiB", *memory, maxMemory)
	case o.fail < 0:
		return o, fmt.Errorf("-fail is %d, want 0 or more", o.fail)
	case o.top < 0:
		return o, fmt.Errorf("-top is %d, want 0 or more", o.top)
	}

	if o.Settings, err = loadSettings(*file, o.fail); err != nil {
		return o, err
	}
	useMemory := *file == ""
	flags.Visit(func(f *flag.Flag) { useMemory = useMemory || f.Name == "memory" })
	if useMemory {
		o.Pool.Memory = *memory << 20
	}

	// A shortage is known before anything starts.
	need, err := exchange.MemoryFor(o.Pool.SegmentSize, o.Exchange, exchange.AllToAll(o.parallelism, o.parallelism))
	if err == nil && need.Required > o.Pool.Memory {
		err = fmt.Errorf("-parallelism %d needs more than %v of memory: lower it, or raise -memory to %d",
			o.parallelism, config.Size(o.Pool.Memory), (need.Required+1<<20-1)>>20)
	}
	return o, err
}

// loadSettings reads file, if there is one. Where it leaves the restart strategy
// open, the job restarts quickly, and often enough for the failures asked for.
func loadSettings(file string, failures int) (config.Settings, error) {
	source := config.Map("no file", nil)
	if file != "" {
		source = config.File(file)
	}
	settings, err := config.Load(source, config.Bounded())
	if err != nil || settings.Restart != (restart.None{}) {
		return settings, err
	}
	// None is also Flink's default. Over these keys, it stays only if the file chose it.
	layered, err := config.Load(config.Map("defaults", map[string]string{
		"restart-strategy.type":                 "fixed-delay",
		"restart-strategy.fixed-delay.attempts": fmt.Sprint(min(failures, restart.Unlimited-3) + 3),
		"restart-strategy.fixed-delay.delay":    "10 ms",
	}), source, config.Bounded())
	settings.Restart = layered.Restart
	return settings, err
}
