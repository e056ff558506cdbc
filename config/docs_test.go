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
		if o.deprecated != "" {
			renamed[o.deprecated] = o.key
		}
	}
	for _, key := range []string{keyCheckpoints, keyTotal} {
		require.Equal(t, "0", defaults[key])
		defaults[key] = "unset"
	}
	assert.Equal(t, defaults, firstTwoColumns(current))
	assert.Equal(t, renamed, firstTwoColumns(deprecated))
}
