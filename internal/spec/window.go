package spec

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // a zone must be known wherever a document is read
)

// Window is a weekly span of time in which disruptive work may start. It goes by
// the clock on the wall, so a change to or from summer time moves it along.
type Window struct {
	days [7]bool // by time.Weekday, the days on which it opens
	// The times count from midnight. The window runs into the next day if it
	// closes before it opens.
	opens, closes time.Duration
	zone          *time.Location
}

const windowExample = `such as "Sat 02:00-06:00 Europe/Berlin" or "Mon-Fri 22:00-04:00 UTC"`

var (
	windowSyntax = regexp.MustCompile(`^([A-Za-z*,. -]*?) *(\d{1,2}):(\d\d) *- *(\d{1,2}):(\d\d)(?: +(\S+))?$`)
	dashes       = strings.NewReplacer("–", "-", "—", "-")
	dayRanges    = strings.NewReplacer(" - ", "-", "..", "-", ",", " ")
	zoneWord     = regexp.MustCompile(`[a-z]+`)
	zones        sync.Map // by name, so that documents share one copy
)

// ParseWindow reads a window such as "Sat 02:00-06:00 Europe/Berlin". Without
// days it opens daily, and without a zone its times are UTC.
func ParseWindow(text string) (*Window, error) {
	parts := windowSyntax.FindStringSubmatch(dashes.Replace(strings.Join(strings.Fields(text), " ")))
	if parts == nil {
		return nil, fmt.Errorf("%s is not a window %s", quote(text), windowExample)
	}
	w := &Window{}
	var err error
	if w.days, err = parseDays(parts[1]); err != nil {
		return nil, err
	}
	if w.opens, err = parseClock(parts[2], parts[3]); err != nil {
		return nil, err
	}
	if w.closes, err = parseClock(parts[4], parts[5]); err != nil {
		return nil, err
	}
	if w.opens == w.closes || w.opens == day {
		return nil, fmt.Errorf("%s is open for no time; write 00:00-24:00 for a whole day", quote(text))
	}
	if w.zone, err = loadZone(parts[6]); err != nil {
		return nil, err
	}
	return w, nil
}

func parseClock(hours, minutes string) (time.Duration, error) {
	h, _ := strconv.Atoi(hours)
	m, _ := strconv.Atoi(minutes)
	clock := time.Duration(h)*time.Hour + time.Duration(m)*time.Minute
	if m > 59 || clock > day {
		return 0, fmt.Errorf("%s:%s is not a time from 00:00 to 24:00", hours, minutes)
	}
	return clock, nil
}

func parseDays(text string) (days [7]bool, err error) {
	items := strings.Fields(dayRanges.Replace(text))
	if len(items) == 0 || text == "*" || strings.EqualFold(text, "daily") {
		items = []string{"Mon-Sun"}
	}
	for _, item := range items {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, knownFirst := parseWeekday(from)
		last, knownLast := parseWeekday(to)
		if !knownFirst || !knownLast {
			return days, fmt.Errorf("%s is not a day such as Sat, or a range such as Mon-Fri", quote(item))
		}
		for days[first] = true; first != last; days[first] = true {
			first = (first + 1) % 7
		}
	}
	return days, nil
}

func parseWeekday(text string) (time.Weekday, bool) {
	for weekday := time.Sunday; weekday <= time.Saturday; weekday++ {
		if len(text) >= 3 && strings.HasPrefix(strings.ToLower(weekday.String()), strings.ToLower(text)) {
			return weekday, true
		}
	}
	return 0, false
}

func loadZone(name string) (*time.Location, error) {
	if name == "" || strings.EqualFold(name, "UTC") {
		return time.UTC, nil
	}
	titled := zoneWord.ReplaceAllStringFunc(strings.ToLower(name), func(word string) string { return strings.ToUpper(word[:1]) + word[1:] })
	// These would mean another time on each machine.
	local := titled == "Local" || titled == "Localtime"
	for _, candidate := range []string{name, titled} {
		if zone, ok := zones.Load(candidate); ok {
			return zone.(*time.Location), nil
		}
		if zone, err := time.LoadLocation(candidate); err == nil && !local && !strings.Contains(name, ".") && !strings.Contains(name, "//") {
			zones.Store(candidate, zone)
			return zone, nil
		}
	}
	return nil, fmt.Errorf("%s is not a time zone; give UTC, or a name such as Europe/Berlin", quote(name))
}

// Open reports whether t is in the window. A nil window is always open.
func (w *Window) Open(t time.Time) bool {
	if w == nil {
		return true
	}
	weekday, clock := w.wallClock(t)
	if w.opens < w.closes {
		return w.days[weekday] && w.opens <= clock && clock < w.closes
	}
	return (w.days[weekday] && w.opens <= clock) || (w.days[(weekday+6)%7] && clock < w.closes)
}

func (w *Window) wallClock(t time.Time) (time.Weekday, time.Duration) {
	t = t.In(w.zone)
	hour, minute, second := t.Clock()
	return t.Weekday(), time.Duration((hour*60+minute)*60+second)*time.Second + time.Duration(t.Nanosecond())
}

// NextOpen returns the first moment, from t on, at which the window is open.
func (w *Window) NextOpen(t time.Time) time.Time {
	for !w.Open(t) {
		weekday, clock := w.wallClock(t)
		wait := w.opens - clock
		for ; wait <= 0 || !w.days[weekday]; weekday = (weekday + 1) % 7 {
			wait += day
		}
		// If the clocks change first, look again from there.
		if _, change := t.In(w.zone).ZoneBounds(); change.After(t) {
			wait = min(wait, change.Sub(t))
		}
		t = t.Add(wait)
	}
	return t
}

// String returns the form that ParseWindow reads, or "" for a nil window.
func (w *Window) String() string {
	if w == nil {
		return ""
	}
	clock := func(d time.Duration) string { return fmt.Sprintf("%02d:%02d", d/time.Hour, d%time.Hour/time.Minute) }
	return strings.TrimSpace(fmt.Sprintf("%s %s-%s %s", w.dayList(), clock(w.opens), clock(w.closes), w.zone))
}

// dayList names the days from Monday on, or returns "" for all of them.
func (w *Window) dayList() string {
	name := func(i int) string { return time.Weekday(i % 7).String()[:3] }
	var runs []string
	for first := 1; first <= 7; first++ {
		if !w.days[first%7] {
			continue
		}
		last := first
		for last < 7 && w.days[(last+1)%7] {
			last++
		}
		switch last - first {
		case 0:
			runs = append(runs, name(first))
		case 6:
			return ""
		default:
			runs = append(runs, name(first)+"-"+name(last))
		}
		first = last
	}
	return strings.Join(runs, ",")
}

// Equal reports whether two windows are written the same.
func (w *Window) Equal(other *Window) bool { return w.String() == other.String() }
