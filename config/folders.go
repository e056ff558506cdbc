package config

import (
	"os"
	"strconv"
	"strings"

	"github.com/headrace/headrace/internal/localpath"
)

var fileAddress = lazyPattern(`^(?i:file):(?://)?(/|/[^/].*)$`)

// parseFolder turns a file address into a path. Any other address is left for whoever opens it.
func parseFolder(text string) string { return fileAddress().ReplaceAllString(unquote(text), "$1") }

// parseFolders splits at commas, and at what the system puts between the paths of a list.
func parseFolders(text string) (paths []string) {
	if text = unquote(text); strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") { // a YAML list
		text = text[1 : len(text)-1]
	}
	for item := range strings.SplitSeq(text, ",") {
		if item = parseFolder(item); localpath.IsAddress(item) {
			paths = append(paths, item)
			continue
		}
		for path := range strings.SplitSeq(item, string(os.PathListSeparator)) {
			if path = strings.TrimSpace(path); path != "" {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

func folder(field *string) value {
	return bind(field, func(text string) (string, error) { return parseFolder(text), nil }, strconv.Quote)
}

func folders(field *[]string) value {
	return bind(field, func(text string) ([]string, error) { return parseFolders(text), nil },
		func(paths []string) string { return strconv.Quote(strings.Join(paths, ",")) })
}
