#!/bin/sh
# The settings of a guest's data volumes. The steps that act on them follow in the next commit.

settings() {
	cat <<'END_OF_SETTINGS'
@SETTINGS@
END_OF_SETTINGS
}

settings
