package config_test

import (
	"flag"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/headrace/headrace/config"
)

func ExampleLoad() {
	cluster := config.Reader("config.yaml", strings.NewReader(`
restart-strategy:
  type: fixed-delay
  fixed-delay: {attempts: 3, delay: 10 s}
taskmanager.memory.flink.size: 2 gb
taskmanager.memory.network.fraction: 0.25
state.backend.type: rocksdb
`), config.YAML)
	job := config.Map("job", map[string]string{"restart-strategy.fixed-delay.attempts": "5"})

	settings, err := config.Load(cluster, job)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%+v\n", settings.Restart)
	fmt.Println(config.Size(settings.Pool.Memory), settings.Skipped)
	// Output:
	// {Attempts:5 Delay:10s}
	// 512 mb [state.backend.type]
}

func ExampleLoad_errors() {
	_, err := config.Load(config.Reader("config.yaml", strings.NewReader(`restart-strategy.type: fixed-delay
restart-strategy.fixed-delay.attempt: 3
taskmanager.memory.segment-size: 48 kb
execution.buffer-timeout.interval: soon
`), config.YAML))
	fmt.Println(err)
	// Output:
	// config.yaml:2: restart-strategy.fixed-delay.attempt: unknown key; did you mean restart-strategy.fixed-delay.attempts?
	// config.yaml:3: taskmanager.memory.segment-size: got "48 kb", want a power of two from 4 kb to 1 gb
	// config.yaml:4: execution.buffer-timeout.interval: got "soon", want a duration such as "10 s", in ns, micros, ms, s, min, h or d
}

func ExampleSettings_WriteYAML() {
	settings, err := config.Load(config.File("config.yaml"))
	if err == nil {
		err = settings.WriteYAML(os.Stdout)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleSize() {
	memory, timeout := config.Size(64<<20), config.Duration(time.Second)
	flags := flag.NewFlagSet("example", flag.ExitOnError)
	flags.Var(&memory, "memory", "the budget")
	flags.Var(&timeout, "timeout", "how long to wait")
	_ = flags.Parse([]string{"-memory", "1.5g", "-timeout", "2 min"})

	fmt.Println(memory, int64(memory), time.Duration(timeout))
	// Output: 1536 mb 1610612736 2m0s
}
