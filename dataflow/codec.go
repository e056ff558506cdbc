package dataflow

import (
	"encoding"
	"encoding/gob"
	"fmt"
	"io"
	"reflect"

	"github.com/headrace/headrace/restart"
)

// A codec saves and loads an operator's state.
type codec interface {
	Save(io.Writer) error
	Load(io.Reader) error
}

func codecOf(state any) codec {
	if own, ok := state.(codec); ok {
		return own
	}
	return gobCodec{state}
}

type gobCodec struct{ state any }

func (c gobCodec) Save(w io.Writer) error {
	store := watchedWriter{Writer: w}
	err := gob.NewEncoder(&store).Encode(c.state)
	if err != nil && !store.failed {
		return restart.Permanent(fmt.Errorf("its state cannot be saved: %w", err))
	}
	return err
}

// A watchedWriter tells the store's errors from those of an encoder.
type watchedWriter struct {
	io.Writer
	failed bool
}

func (w *watchedWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	w.failed = w.failed || err != nil
	return n, err
}

func (c gobCodec) Load(r io.Reader) error {
	if err := gob.NewDecoder(r).Decode(c.state); err != nil {
		return mismatch("the state cannot be read into a %v: %v", reflect.TypeOf(c.state).Elem(), err)
	}
	return nil
}

func newState[S any]() *S {
	state := new(S)
	makeMaps(reflect.ValueOf(state).Elem())
	return state
}

func makeMaps(v reflect.Value) {
	switch {
	case !v.CanSet():
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			makeMaps(field)
		}
	}
}

// checkState refuses a type that would not come back as it was saved.
func checkState[S any]() error {
	if _, own := any(new(S)).(codec); own {
		return nil
	}
	t := reflect.TypeFor[S]()
	lost := lostByGob(t, "state", map[reflect.Type]bool{})
	if t.Kind() == reflect.Pointer {
		lost = "it is a pointer, which starts as nil"
	}
	if lost != "" {
		return fmt.Errorf("its state, of type %v, cannot be saved: %s; change that, or give the type the methods Save and Load", t, lost)
	}
	return nil
}

// lostByGob says what encoding/gob would drop of a type, if anything.
func lostByGob(t reflect.Type, path string, seen map[reflect.Type]bool) string {
	if seen[t] {
		return ""
	}
	seen[t] = true
	if encodesItself(t) {
		return lostByPromotion(t, path)
	}
	switch t.Kind() {
	case reflect.Chan, reflect.Func, reflect.UnsafePointer:
		return fmt.Sprintf("%s is a %v", path, t.Kind())
	case reflect.Pointer:
		return lostByGob(t.Elem(), path, seen)
	case reflect.Map:
		if lost := lostByGob(t.Key(), path+"[key]", seen); lost != "" {
			return lost
		}
		fallthrough
	case reflect.Slice, reflect.Array:
		return lostByGob(t.Elem(), path+"[…]", seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if lost := lostOfField(field, path+"."+field.Name, seen); lost != "" {
				return lost
			}
		}
	default:
	}
	return ""
}

func lostOfField(field reflect.StructField, path string, seen map[reflect.Type]bool) string {
	switch t := field.Type; {
	case field.Name == "_":
		return ""
	case !field.IsExported():
		return path + " is not exported"
	case t.Kind() == reflect.Pointer && t.Elem().Kind() != reflect.Struct:
		return path + " would come back as nil if it pointed to a zero"
	}
	return lostByGob(field.Type, path, seen)
}

func encodesItself(t reflect.Type) bool {
	pointer := reflect.PointerTo(t)
	return pointer.Implements(reflect.TypeFor[gob.GobEncoder]()) || pointer.Implements(reflect.TypeFor[encoding.BinaryMarshaler]())
}

// lostByPromotion finds a struct that embeds a type such as time.Time, whose encoder then stands for all the fields.
func lostByPromotion(t reflect.Type, path string) string {
	if t.Kind() != reflect.Struct || t.NumField() == 1 {
		return ""
	}
	for field := range t.Fields() {
		if field.Anonymous && encodesItself(field.Type) {
			return fmt.Sprintf("%s embeds %v, which alone would be saved", path, field.Type)
		}
	}
	return ""
}
