package config_test

import (
	"runtime/debug"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// The sizes are Flink's own. The conformance tests have several hundred more.
func TestBudgetIsWhatFlinkGivesItsNetwork(t *testing.T) {
	for _, c := range []struct {
		text   string
		budget int64
		unused string
	}{
		{"taskmanager:\n  memory:\n    process:\n      size: 1728m", 134217730, ""},
		{"M.process.size: 16000m\nN.fraction: 0.5\nN.max: 2gb", 2 << 30, ""},
		{"M.process.size: 4g\nM.flink.size: 3g\nM.jvm-metaspace.size: 256m", 322122552, "M.jvm-metaspace.size M.process.size"},
		{"M.flink.size: 4g\nM.managed.size: 1g", 429496736, "M.managed.size"},
		{"M.flink.size: 4g\nM.task.heap.size: 2g", 161061248, ""},
		{"M.flink.size: 4g\nM.task.heap.size: 2g\nM.size: 1g\nN.fraction: 0.5\nM.managed.fraction: 0.7", 768 << 20, "M.managed.fraction N.fraction"},
		{"M.process.size: 4800m\nM.task.heap.size: 2g\nM.managed.size: 1g", 387740109, "M.process.size"},
		{"M.flink.size: 8g\nN.fraction: 0.01", 85899343, ""}, // one byte short of the exact product
	} {
		settings := load(t, yamlFile(c.text))
		assert.Equal(t, c.budget, settings.Pool.Memory, c.text)
		assert.Equal(t, expand(c.unused), strings.Join(settings.Unused, " "), c.text)
	}
}

func TestBudgetFollowsGoMemoryLimit(t *testing.T) {
	keys := yamlFile("N.fraction: 0.25\nN.min: 1 mb")
	unlimited := load(t, keys, yamlFile("M.task.heap.size: 1g"))
	assert.EqualValues(t, 1<<20, unlimited.Pool.Memory)
	assert.Equal(t, []string{expand("M.task.heap.size"), expand("N.fraction")}, unlimited.Unused)

	defer debug.SetMemoryLimit(debug.SetMemoryLimit(8 << 30))
	assert.Equal(t, int64(2<<30), load(t, keys).Pool.Memory)
	assert.EqualValues(t, 1<<30, load(t, keys, yamlFile("M.flink.size: 4 gb")).Pool.Memory)
	assert.EqualValues(t, 320<<20, load(t, keys, yamlFile("M.process.size: 1728m")).Pool.Memory)
	assert.EqualValues(t, 5<<20, load(t, keys, yamlFile("N.max: 5 mb")).Pool.Memory)

	debug.SetMemoryLimit(1 << 60)
	assert.Contains(t, refusal(t), "Go's memory limit: makes a budget of")
}

// Each case has exactly the error given, so none follows from another.
func TestSizesThatGiveNoBudget(t *testing.T) {
	const (
		heap   = "M.task.heap.size: 2g\nM.flink.size: 4g\n"
		leaves = `f:1: M.task.heap.size: got "2g", which with M.flink.size leaves the budget `
		advice = "; change one of them, or drop this key"
	)
	for text, want := range map[string]string{
		heap + "M.managed.size: 2g":                                       leaves + "nothing" + advice,
		heap + "M.managed.size: 8388607t\nM.task.off-heap.size: 8388607t": leaves + "nothing" + advice,
		heap + "M.managed.size: 1g\nN.min: 1g":                            leaves + "768 mb, less than M.network.min (1 gb)" + advice,
		heap + "M.managed.size: 1g\nN.max: 128m":                          leaves + "768 mb, more than M.network.max (128 mb)" + advice,
		heap + "M.managed.fraction: 1":                                    `f:3: M.managed.fraction: got "1", want 0 or more, and less than 1`,
		heap + "N.min: 1g\nM.managed.size: half":                          `f:4: M.managed.size: got "half", want a size such as "64 mb", in b, kb, mb, gb or tb`,
		"M.process.size: 256m\nM.task.heap.size: 1g":                      `f:1: M.process.size: got "256m", which is less than the 448 mb that Flink sets aside for Java; raise it, or set M.flink.size instead`,
		"M.process.size: ${SIZE}":                                         `f:1: M.process.size: got "${SIZE}", want a size such as "64 mb", in b, kb, mb, gb or tb`,
		"M.process.size: 4g\nM.jvm-overhead.min: 8g":                      `f:2: M.jvm-overhead.min: got "8g", but M.jvm-overhead.max is 1 gb by default and must be at least M.jvm-overhead.min, which is 8 gb`,
		"M.task.heap.size: 1g\nM.managed.size: 1g\nN.fraction: 1":         `f:3: N.fraction: got "1", want 0 or more, and less than 1`,
	} {
		assert.Equal(t, expand(want), refusal(t, yamlFile(text)))
	}
	assert.Contains(t, refusal(t, yamlFile("M.flink.size: 1 tb\nM.process.size: 2 tb\nM.segment-size: 1g\nN.fraction: 0.0001")),
		expand(`f:1: M.flink.size: got "1 tb", which makes a budget of`))
}
