package spec_test

import (
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"pve-operator/internal/spec"
)

func TestWhenAWindowNextOpens(t *testing.T) {
	for _, c := range []struct{ name, window, from, want string }{
		{"open now", "Sat 02:00-06:00 Europe/Berlin", "2026-01-03 01:00", "2026-01-03 01:00"},
		{"just closed", "Sat 02:00-06:00 Europe/Berlin", "2026-01-03 05:00", "2026-01-10 01:00"},
		{"into summer time", "Sat 02:00-06:00 Europe/Berlin", "2026-03-28 12:00", "2026-04-04 00:00"},
		{"its start is skipped", "Sun 02:30-06:00 Europe/Berlin", "2026-03-28 12:00", "2026-03-29 01:00"},
		{"all of it is skipped", "Sun 02:00-03:00 Europe/Berlin", "2026-03-28 12:00", "2026-04-05 00:00"},
		{"its hour comes twice", "Sun 02:00-02:30 Europe/Berlin", "2026-10-25 00:45", "2026-10-25 01:00"},
		{"past midnight", "Mon-Fri 22:00-04:00", "2026-01-03 03:59", "2026-01-03 03:59"},
		{"not after Sunday", "Mon-Fri 22:00-04:00", "2026-01-05 03:00", "2026-01-05 22:00"},
		{"around the weekend", "Fri-Mon 00:00-24:00", "2026-01-06 00:00", "2026-01-09 00:00"},
		{"daily", "23:00-00:00 Asia/Kolkata", "2026-01-01 18:30", "2026-01-02 17:30"},
	} {
		w, err := spec.ParseWindow(c.window)
		if err != nil {
			t.Fatal(err)
		}
		const layout = "2006-01-02 15:04"
		from, _ := time.Parse(layout, c.from)
		if got := w.NextOpen(from).Format(layout); got != c.want || w.Open(from) != (c.from == c.want) {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestNoWindowIsAlwaysOpen(t *testing.T) {
	var w *spec.Window
	if now := time.Unix(0, 0); !w.Open(now) || !w.NextOpen(now).Equal(now) {
		t.Error("it is closed")
	}
}

func TestWhatIsNotAWindow(t *testing.T) {
	for _, text := range []string{"", "Sat", "2-6", "Sta 02:00-06:00", "Sat- 02:00-06:00", "02:00-02:00", "02:60-03:00", "02:00-24:01", "24:00-01:00", "02:00-03:00 Local", "02:00-03:00 ../etc"} {
		if w, err := spec.ParseWindow(text); err == nil {
			t.Errorf("%q gave %v", text, w)
		}
	}
}

func TestNextOpenIsTheFirstOpenMoment(t *testing.T) {
	const step = 30 * time.Minute
	rapid.Check(t, func(t *rapid.T) {
		opens := rapid.IntRange(0, 23).Draw(t, "opens")
		text := fmt.Sprintf("%s %d:30-%d:00 %s",
			rapid.SampledFrom([]string{"", "Sun", "Sat,Sun", "Mon-Fri", "Fri-Tue", "Mon,Wed"}).Draw(t, "days"),
			opens, (opens+rapid.IntRange(1, 23).Draw(t, "hours"))%24,
			rapid.SampledFrom([]string{"UTC", "Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"}).Draw(t, "zone"))
		w, err := spec.ParseWindow(text)
		if err != nil {
			t.Fatal(err)
		}
		if again, err := spec.ParseWindow(w.String()); err != nil || *again != *w {
			t.Fatalf("%q came back as %v: %v", w, again, err)
		}
		month := rapid.SampledFrom([]time.Month{time.March, time.September, time.October}).Draw(t, "month")
		from := time.Date(2026, month, rapid.IntRange(1, 37).Draw(t, "day"), rapid.IntRange(0, 23).Draw(t, "hour"), 0, 0, 0, time.UTC)
		want := from
		for !w.Open(want) {
			want = want.Add(step)
		}
		if got := w.NextOpen(from); !got.Equal(want) {
			t.Fatalf("%s from %v: got %v, want %v", text, from, got, want)
		}
	})
}
