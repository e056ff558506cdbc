package config

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxFileSize is the size of the largest file that is read, in bytes.
const MaxFileSize = 1 << 20

// A Dialect is one of Flink's two file formats.
type Dialect int

const (
	// YAML is the format of config.yaml: one document, flat or nested.
	YAML Dialect = iota
	// Legacy is the format of flink-conf.yaml, which is not YAML: one "key: value"
	// a line, up to the first #. Of a repeated key, the last counts.
	Legacy
)

// A Source is a set of keys for [Load], which also reports any error in reading
// them. It can be loaded any number of times.
type Source struct {
	name    string
	entries []entry // in the order written
	errs    []*Error
	unread  bool // an error kept some or all of the keys from us
	bounded bool
}

type entry struct {
	key, text string
	line      int
}

// File reads a file: as [Legacy] if it is named flink-conf.yaml, and otherwise
// as [YAML]. To choose the dialect, use [Reader].
func File(path string) Source {
	file, err := os.Open(path)
	if err != nil {
		return unreadable(path, err)
	}
	defer file.Close()
	if filepath.Base(path) == "flink-conf.yaml" {
		return Reader(path, file, Legacy)
	}
	return Reader(path, file, YAML)
}

// Reader reads r to its end. The name stands for it in errors.
func Reader(name string, r io.Reader, dialect Dialect) Source {
	data, err := io.ReadAll(io.LimitReader(r, MaxFileSize+1))
	switch {
	case err != nil:
		return unreadable(name, err)
	case len(data) > MaxFileSize:
		return unreadable(name, fmt.Errorf("larger than the limit of %v", Size(MaxFileSize)))
	case dialect != YAML && dialect != Legacy:
		return unreadable(name, fmt.Errorf("the dialect is %d, want YAML or Legacy", dialect))
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	if err != nil || strings.Contains(text, "\x00") {
		return unreadable(name, errNotUTF8)
	}
	text = lineEnds.Replace(text)
	if dialect == Legacy {
		return readLegacy(name, text)
	}
	return readYAML(name, text)
}

var (
	lineEnds   = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	errNotUTF8 = errors.New("not UTF-8 text; save it as UTF-8")
)

// Map copies flat keys, such as those of a Kubernetes manifest's
// flinkConfiguration. The name stands for them in errors.
func Map(name string, keys map[string]string) Source {
	s := Source{name: name}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		s.entries = append(s.entries, entry{key: key, text: keys[key]})
	}
	return s
}

// Bounded has no keys. It tells [Load] that all of the job's inputs end, so that
// the runtime mode AUTOMATIC means BATCH. Without it, AUTOMATIC means STREAMING.
func Bounded() Source { return Source{bounded: true} }

// Values returns every key of the source, flattened, with its text, so that a
// program can keep keys of its own in the same file. It checks no value.
func (s Source) Values() (map[string]string, error) {
	if err := join(s.errs); err != nil {
		return nil, err
	}
	values := make(map[string]string, len(s.entries))
	for _, e := range s.entries {
		values[e.key] = e.text
	}
	return values, nil
}

func unreadable(name string, err error) Source {
	if failure, ok := errors.AsType[*os.PathError](err); ok && failure.Path == name {
		err = failure.Err // The path is in the message already.
	}
	s := Source{name: name, unread: true}
	s.fail(0, "", err)
	return s
}

func (s *Source) fail(line int, key string, err error) {
	s.errs = append(s.errs, &Error{Source: s.name, Line: line, Key: key, Err: err})
}

func join(list []*Error) error {
	errs := make([]error, len(list))
	for i, err := range list {
		errs[i] = err
	}
	return errors.Join(errs...)
}
