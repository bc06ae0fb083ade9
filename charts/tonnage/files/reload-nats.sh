# Usage: PID_FILE CERTIFICATE. NATS reads a new certificate only when it is told to.
trap exit TERM
seen=`cat "$2"`
while sleep 1; do
  now=`cat "$2"`
  if [ "$now" != "$seen" ] && kill -HUP "`cat "$1"`"; then
    seen=$now
  fi
done
