package config_test

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/config"
)

func inUTF16(text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + expand(text))) {
		data = binary.LittleEndian.AppendUint16(data, unit)
	}
	return string(data)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "R.type: fixed-delay\nR.fixed-delay.attempts: 10\nR.fixed-delay.delay: 2 s\n"
	want := load(t, yamlFile(clean))
	change := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	for _, text := range []string{
		"\ufeff" + clean, "---\n" + clean + "---\n", "# R.type: none\n\n" + clean + "...\n", strings.TrimSpace(clean),
		change("\n", "\r\n"), change("\n", "\r"), change("\n", "  # note: x\n"), change("\n", " \t\n"),
		change(": ", " :   "), change(": ", ":\t"), change("R.", "  R."),
		change(": ", `: "`, "\n", "\"\n"), change(": ", ": ' ", "\n", " '\n"),
		change(": fixed-delay", ": Fixed-Delay", "2 s", "2S"), change("2 s", "2\u00a0s"), change("10", "010"),
		inUTF16(clean), "%YAML 1.2\n---\n" + clean, inUTF16("# note\r\n%YAML 1.2\r\n---\r\n" + clean),
		clean + "# pasted\u2028R.type: none\u0085\n",
	} {
		assert.Equal(t, want, load(t, yamlFile(text)), "%q", text)
		assert.Equal(t, want, load(t, legacyFile(text)), "%q", text)
	}
	for _, text := range []string{
		change("10", "0xA"), change("10", "0o12"), change("2 s", "|\n  2 s"),
		`{"restart-strategy": {"type": "fixed-delay", "fixed-delay": {"attempts": 10, "delay": 2000}}}`,
		"R.fixed-delay.attempts: 1\nrestart-strategy:\n  type: fixed-delay\n  fixed-delay: {attempts: 10, delay: 2 s}",
	} {
		assert.Equal(t, want, load(t, yamlFile(text)), "%q", text)
	}
	for _, text := range []string{change(": ", ":\u00a0"), "# caf\xe9\nlogger = WARN\n" + clean, "R.type: none\n" + clean} {
		assert.Equal(t, want, load(t, legacyFile(text)), "%q", text)
	}
	assert.Equal(t, want, load(t, legacyFile("recovery:\n"+change("R.", "  R."))))
	aliased := load(t, yamlFile("mine: &p {attempts: 10, delay: 2 s}\nR.type: fixed-delay\nR.fixed-delay: *p"))
	assert.Equal(t, want.Restart, aliased.Restart)
}

func TestNoMistakeYieldsDefaults(t *testing.T) {
	for text, want := range map[string]string{
		"N.buffers.per-channel: 4":                         "did you mean N.buffers-per-channel?",
		"N.debloat.enabled: true":                          "did you mean N.buffer-debloat.enabled?",
		"M.network.minimum: 1g":                            "did you mean M.network.min?",
		"execution.checkpoint.interval: 1s":                "did you mean execution.checkpointing.interval?",
		"M.segmnet-size: 4kb":                              "did you mean M.segment-size?",
		"RESTART_STRATEGY_TYPE: none":                      "did you mean R.type?",
		"restart-stategy: none":                            "did you mean restart-strategy?",
		"execution.checkpoining.intervall: 1 s":            "did you mean execution.checkpointing.interval?",
		"taskmanager.network.buffer-debloat.enabled: true": "did you mean N.buffer-debloat.enabled?",
		"fixed-delay.attempts: 3":                          "did you mean R.fixed-delay.attempts?",
		"M.flink.size.max: 1g":                             "did you mean M.flink.size?",
		"R.attempts: 3":                                    "unknown key",
		"R.fixedDelay.maxAttempts: 3":                      "did you mean R.fixed-delay.attempts?",
		"X.multipliar: 2":                                  "unknown key",
		"N.buffer-debloat.thresh: 5":                       "unknown key",
		"M.procexs.size: 2g":                               "did you mean M.process.size?",
		"M.process: 2g":                                    "as for M.process.size",
		"flink.R.type: none":                               "R.type counts only at the top level",
		"execution.checkpointing: 10 s":                    `has a value, want lines of "key: value" under it`,
		"data.config.yaml: x":                              "holds a whole file",
		"R.type:none":                                      "a space after the colon",
		"R.type = none":                                    "a space after the colon",
	} {
		assert.Contains(t, refusal(t, yamlFile(text)), expand(want))
		assert.Contains(t, refusal(t, legacyFile(text)), expand(want))
	}
	for text, want := range map[string]string{
		"spec:\n  flinkConfiguration:\n    restart-strategy: none": "f:3: spec.flinkConfiguration.restart-strategy: unknown key",
		"a: &a {runtime-mode: batch}\nexecution:\n  <<: *a":        "execution.<<.runtime-mode: unknown key",
		"taskmanager:\n  memory:\n    segment-size:4kb":            "f:2: taskmanager.memory: has a value",
		"taskmanager:\n  - memory: {segment-size: 4kb}":            "f:1: taskmanager: has a value",
		"execution:\n  - checkpointing.interval: 1 s":              "f:1: execution: has a value",
		"execution:\nruntime-mode: batch":                          "f:1: execution: has no value",
		"a: 1\n---\nR.type: none":                                  "f:3: a second YAML document",
		"? [a]\n: 1":                                               "f:1: a key must be a string",
		"a: 1\nb: \"open\nc: 2\n":                                  "from line 2)",
		"a:\n\tb: 1":                                               "f:2: not valid YAML: found character that cannot start any token; indent with spaces, not tabs",
		"a:\u00a01\nb: 2":                                          "line 1 has a no-break space",
		"R.type:\u00a0none":                                        "line 1 has a no-break space",
		"```yaml\na: 1\n```":                                       "f:1: not valid YAML: found character that cannot start any token; remove Markdown's code fences",
		"a: *nothing":                                              "f:1: not valid YAML",
	} {
		assert.Contains(t, refusal(t, yamlFile(text)), want)
	}
	for text, want := range map[string]string{
		"a:\n  b: 1\ntaskmanager:\n  network:\n    x: 1\n  memory:\n    flink.size: 1g": "f:7: M.flink.size: is nested",
		"\r\n\r\nR.type:":                  `f:3: R.type: want "key: value"`,
		"execution:\n  runtime-mode=batch": `f:2: runtime-mode: want "key: value"`,
	} {
		assert.Contains(t, refusal(t, legacyFile(text)), expand(want))
	}
}

func TestWrongEncodingSaysWhatToDo(t *testing.T) {
	const advice = "not UTF-8 text; save it as UTF-8"
	assert.Equal(t, "f:2: "+advice, refusal(t, yamlFile("a: 1\r# r\xe9glage\nR.type: none")))
	for _, file := range []func(string) config.Source{yamlFile, legacyFile} {
		assert.Equal(t, "f:2: "+advice, refusal(t, file("a: 1\nN.min: 1\xa0gb")))
		assert.Equal(t, "f:1: "+advice, refusal(t, file("R.type:\xa0none")))
		assert.Equal(t, "f: "+advice, refusal(t, file(inUTF16("R.type: none")[2:])), "UTF-16 without its mark")
		assert.Equal(t, "f: "+advice, refusal(t, file("\xff\xfe\x00\x00a\x00\x00\x00")), "UTF-32")
	}
	// Flink's legacy reader does not mind such bytes, so we do only in our own keys.
	assert.Equal(t, []string{"name"}, load(t, legacyFile("name: caf\xe9")).Skipped)
}

// endless counts what is read of a file that never ends.
type endless struct{ read int }

func (e *endless) Read(p []byte) (int, error) {
	e.read += len(p)
	return copy(p, strings.Repeat("#", len(p))), nil
}

func TestLimits(t *testing.T) {
	var file endless
	assert.Equal(t, "f: larger than the limit of 1 mb", refusal(t, config.Reader("f", &file, config.YAML)))
	assert.Equal(t, config.MaxFileSize+1, file.read)
	load(t, legacyFile(strings.Repeat("#", config.MaxFileSize)))

	lists, mappings := "a0: &a0 [x]\n", "a0: &a0 {}\n"
	for i := 1; i < 40; i++ {
		lists += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
		mappings += fmt.Sprintf("a%d: &a%[1]d {x: *a%d, y: *a%[2]d}\n", i, i-1)
	}
	longKey := "? " + strings.Repeat("k", 20000) + "\n:\n"
	for i := range 100 {
		longKey += fmt.Sprintf("  a%d: 1\n", i)
	}
	longValue := "a: &a " + strings.Repeat("v", 20000) + "\nb: [" + strings.Repeat("*a,", 100) + "]"
	for _, bomb := range []string{lists, mappings, longKey, longValue} {
		assert.Regexp(t, `^f:\d+: aliases or nesting expand the file more than 16 times$`, refusal(t, yamlFile(bomb)))
	}
	for _, deep := range []string{"a: &a {b: *a}", "a: &a [*a]", "a: " + strings.Repeat("[", 200) + strings.Repeat("]", 200)} {
		assert.Contains(t, refusal(t, yamlFile(deep)), "f:1: nested more than 100 deep")
	}
}

func TestValuesHoldEveryProgramsKeys(t *testing.T) {
	values, err := yamlFile("app: {topics: [a, b], port: '0x10'}\nR.type: None").Values()
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"app.topics": "[a, b]", "app.port": "0x10", expand("R.type"): "None"}, values)
}

// FuzzLoad requires that a file is refused, or gives settings that work and print.
func FuzzLoad(f *testing.F) {
	for _, seed := range []string{
		"R.type: fixed-delay\nR.fixed-delay.delay: 1h30m",
		"execution: {checkpointing.interval: PT1.5S, runtime-mode: batch}\nX.jitter-factor: .5",
		"a: &a [1]\nb: *a\n---\n",
		"M.flink.size: 1.5g\nN.fraction: 1e-1\nN.min: 0\nN.max: 8 MiB",
		"M.segment-size: '4k' # c\nM.min-segment-size: 0x10\nN.buffers-per-channel: 0",
		"%YAML 1.2\n---\nM.process.size: 4g\nM.task.heap.size: 1g\nM.managed.fraction: .3\nM.jvm-overhead.max: 1t",
		"restart-strategy:\n  type: exponentialdelay\nX.max-backoff: 1",
	} {
		f.Add(expand(seed))
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, dialect := range []config.Dialect{config.YAML, config.Legacy} {
			settings, err := config.Load(config.Reader("f", strings.NewReader(text), dialect))
			if err == nil {
				requireUsable(t, settings)
				continue
			}
			for line := range strings.Lines(err.Error()) {
				require.True(t, strings.HasPrefix(line, "f:"), "%q", line)
			}
		}
	})
}
