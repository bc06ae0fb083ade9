# Usage: PID_FILE FILE... NATS reads new certificates and passwords only when it is told to.
trap exit TERM
pid_file=$1
shift
seen=`cat "$@"`
while sleep 1; do
  now=`cat "$@"`
  if [ "$now" != "$seen" ] && kill -HUP "`cat "$pid_file"`"; then
    seen=$now
  fi
done
