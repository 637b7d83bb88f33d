package trace

import "testing"

func FuzzOptions(f *testing.F) {
	for _, seed := range []string{"90s", "1.5", "1714564800", "2024-05-01 12:00", "2024-05-01T12:00:00+02:00", "0:4:le"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		const first = 1714564800e9
		if b, err := ParseBound(text); err == nil && (!b.set || b.relative && b.resolve(first, 0) < first) {
			t.Errorf("got %+v", b)
		}
		if field, err := ParseField(text); err == nil && (field.Offset < 0 || field.Bytes < 1 || field.Bytes > 8) {
			t.Errorf("got %+v", field)
		}
	})
}
