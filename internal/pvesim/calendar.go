package pvesim

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// calendar is a schedule of the form [HOURS:]MINUTES, in UTC. Proxmox also takes days.
type calendar struct{ hours, minutes map[int]bool }

var calendarPart = regexp.MustCompile(`^(?:\*|(\d+)(?:\.\.(\d+))?)(?:/([1-9]\d*))?$`)

func parseCalendar(schedule string) (calendar, error) {
	spec := cmp.Or(map[string]string{"minutely": "*", "hourly": "0", "daily": "0:0"}[schedule], schedule)
	hours, minutes, hasHours := strings.Cut(spec, ":")
	if !hasHours {
		hours, minutes = "*", spec
	}
	c := calendar{calendarValues(hours, 23), calendarValues(minutes, 59)}
	if len(c.hours) == 0 || len(c.minutes) == 0 {
		return c, fail("invalid calendar event '%s'", schedule)
	}
	return c, nil
}

// calendarValues reads a list such as 5,10..20,*/15. It returns nil for one that is wrong.
func calendarValues(list string, highest int) map[int]bool {
	values := map[int]bool{}
	for part := range strings.SplitSeq(list, ",") {
		match := calendarPart.FindStringSubmatch(part)
		if match == nil {
			return nil
		}
		// The pattern has digits only, and a missing number is 0.
		first, _ := strconv.Atoi(match[1])
		last, _ := strconv.Atoi(cmp.Or(match[2], match[1]))
		step, _ := strconv.Atoi(match[3])
		if match[1] == "" || match[2] == "" && step > 0 {
			last = highest
		}
		if first > last || last > highest {
			return nil
		}
		for value := first; value <= last; value += max(step, 1) {
			values[value] = true
		}
	}
	return values
}

// next returns the first event after a Unix time.
func (c calendar) next(after int64) int64 {
	at := time.Unix(after, 0).UTC().Truncate(time.Minute).Add(time.Minute)
	for !c.hours[at.Hour()] || !c.minutes[at.Minute()] {
		at = at.Add(time.Minute)
	}
	return at.Unix()
}
