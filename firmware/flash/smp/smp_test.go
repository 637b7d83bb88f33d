package smp

import (
	"bufio"
	"bytes"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

const readState = "\x06\x09AAsAAAABAAEAAKCG/g==\n"

func TestEncode(t *testing.T) {
	if got := Encode(Message{Op: Read, Group: State.Group, Body: []byte{0xa0}, Sequence: 0}); string(got) != readState {
		t.Errorf("got %q", got)
	}
}

func TestMessagesSurviveLogLines(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := Message{Write, 1, rapid.Byte().Draw(t, "sequence"), 1, rapid.SliceOfN(rapid.Byte(), 1, 900).Draw(t, "body")}
		noise := []byte(rapid.StringMatching(`[ -~]*\r\n`).Draw(t, "noise"))
		lines := bytes.ReplaceAll(Encode(want), []byte("\n"), append([]byte("\r\n"), noise...))
		damaged := []byte("\x06\x09AAsAAAABAAEAAKCG/w==\n")
		got, err := NewDecoder(bufio.NewReader(bytes.NewReader(slices.Concat(damaged, []byte("uart:~$ "), lines)))).Next()
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, %v", got, err)
		}
	})
}

func FuzzDecoder(f *testing.F) {
	f.Add([]byte(readState))
	f.Fuzz(func(t *testing.T, stream []byte) {
		if m, err := NewDecoder(bufio.NewReader(bytes.NewReader(stream))).Next(); err == nil {
			if _, _ = decode[SlotList](m.Body); len(m.Body) > len(stream) {
				t.Fatal("the body is longer than the stream")
			}
		}
	})
}
