package config

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDocsListEveryKeyWithItsDefault(t *testing.T) {
	page, err := os.ReadFile("../docs/configuration.md")
	require.NoError(t, err)
	_, tables, _ := strings.Cut(string(page), "\n## Keys\n")
	tables, _, _ = strings.Cut(tables, "\n## ")
	current, deprecated, _ := strings.Cut(tables, "\n### Deprecated names\n")
	firstTwoColumns := func(text string) map[string]string {
		rows := map[string]string{}
		for _, row := range regexp.MustCompile("(?m)^\\| `([^`]+)` \\| `?([^`|]+)`? \\|").FindAllStringSubmatch(text, -1) {
			require.NotContains(t, rows, row[1])
			rows[row[1]] = row[2]
		}
		return rows
	}

	defaults, renamed := map[string]string{}, map[string]string{}
	for _, o := range defaultValues().options() {
		defaults[o.key] = o.get()
		if o.optional {
			defaults[o.key] = "unset"
		}
		for _, old := range o.deprecated {
			renamed[old] = o.key
		}
	}
	assert.Equal(t, defaults, firstTwoColumns(current))
	assert.Equal(t, renamed, firstTwoColumns(deprecated))
}
