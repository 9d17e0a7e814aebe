"""Every TDI expression that Fluxline sends. Anything that varies is an argument, for a `$`.

A `source` is a node's number, or the text of an expression that the operator has published.
A `part` is a dimension's index, or one of `records.VALUES` and `records.ERROR`.
Library functions take a node unevaluated, and cannot see the caller's variables: hence `execute`,
whose backtick puts the number in.
A dimension that only counts from 0, as `dim_of` makes up where there is none, is summarised as 1.
The units of a clock (kinds 196 and 201) lie inside it, where only `units` finds them.
A 0 stands for what is absent, because the server may garble a list with a gap in it.
"""

import re

# A connection's private functions cannot call one another, and public ones would be shared with
# the server's other clients. So these pieces are pasted in wherever their names stand.
_PIECES = {
    "<record>": """
  if (kind(_source) == 14) _record = evaluate(execute(_source));
  else if (_segment >= 0) _record = execute("GetSegment(`_source, _segment)");
  else _record = evaluate(getnci(_source, "RECORD"));""",
    "<part>": """
  if (_part == -1) _x = _record;
  else if (_part == -2) _x = error_of(_record);
  else _x = dim_of(_record, _part);""",
    # Old trees hold VAX floats, which the server converts only outside serialised replies.
    "<ieee>": """
  _k = kind(_d);
  if (_k == 10) _d = fs_float(_d);
  if (_k == 11 || _k == 27) _d = ft_float(_d);
  if (_k == 12) _d = fs_complex(_d);
  if (_k == 13 || _k == 29) _d = ft_complex(_d);""",
}

_FUNCTIONS = r"""
fun _enter(in _tree, in _shot) {
  if (!(TreeOpen(_tree, _shot, 1) & 1)) abort();
  return (SetTimeContext());
}

fun _check(in _tree, in _shot) {
  if ($SHOT != _shot || $EXPT != upcase(_tree)) abort();
  return (1);
}

fun _state() {
  _nids = [0, if_error(getnci("\\TOP***", "NID_NUMBER"), [])];
  _flags = getnci(_nids, "GET_FLAGS");
  _segmented = pack(_nids, (_flags & 32) != 0);
  _rows = 0;
  for (_i = 0; _i < size(_segmented); _i++) {
    _filled = 0;
    _nid = _segmented[_i];
    execute("GetSegmentInfo(`_nid, GetNumSegments(`_nid) - 1, _t, _r, _d, _filled)");
    _rows = _rows + _filled;
  }
  return (List(*, _nids, getnci(_nids, "FULLPATH"), getnci(_nids, "USAGE"), _flags,
    getnci(_nids, "LENGTH"), getnci(_nids, "TIME_INSERTED"), getnci(_nids, "RFA"), _rows,
    size(_nids) > 1 ? getnci(getnci(_nids[1 : *], "PARENT"), "NID_NUMBER") : 0));
}

fun _tags() {
  _all = List(*);
  _context = 0q;
  _more = 1;
  while (_more) {
    _names = [];
    _nids = [];
    while (_more && size(_nids) < 256) {
      _name = TreeFindTagWild("***", _nid, _context);
      _more = len(_name) > 0;
      if (_more) {
        _names = [_names, _name];
        _nids = [_nids, _nid];
      }
    }
    if (size(_nids) > 0) _all = List(_all, _names, _nids);
  }
  return (_all);
}

fun _read(in _source, in _segment, in _part) {
  <record>
  <part>
  _d = data(_x);
  <ieee>
  return (_d);
}

fun _attributes(in _source) {
  _all = List(*);
  _names = execute("GetExtendedAttribute(`_source)");
  if (kind(_names) != 14) return (_all);
  for (_i = 0; _i < size(_names); _i++) {
    _name = trim(_names[_i]);
    _d = if_error(data(execute("GetExtendedAttribute(`_source, _name)")), *);
    <ieee>
    if (kind(_d) != 0) _all = List(_all, _name, _d);
  }
  return (_all);
}

fun _describe(in _source, in _limit) {
  fun _summary(in _record, in _part, in _limit) {
    <part>
    if (_part >= 0 && kind(_x) == 201)
      if (kind(begin_of(_x)) == 8 && begin_of(_x) == 0 && slope_of(_x) == 1) return (1);
    _d = data(_x);
    <ieee>
    _shape = shape(_d);
    _length = len(_d);
    _is_clock = kind(_x) == 196 || kind(_x) == 201;
    _units = if_error(data(_is_clock ? units(_x) : units_of(_x)), " ");
    _facts = List(*, kind(_d), _length, _shape, _units);
    if (product(quadword(_shape)) * _length <= _limit) return (List(_facts, 1, _d));
    if (_part < 0 || _facts[0] == 14) return (List(_facts, 0, 0));
    return (List(_facts, 0, List(*, minval(_d), maxval(_d), sum(ft_float(_d)))));
  }
  _count = 0;
  if (kind(_source) != 14) _count = execute("GetNumSegments(`_source)");
  _rows = [0];
  for (_i = 0; _i < _count; _i++) {
    _filled = -1;
    execute("GetSegmentInfo(`_source, _i, _t, _r, _d, _filled)");
    _rows = [_rows, _filled];
  }
  _segment = _count > 0 ? 0 : -1;
  <record>
  _values = _summary(_record, -1, _limit);
  _rank = _count > 0 ? 1 : size(_values[2]);
  _axes = List(*);
  if (kind(_record) < 190) return (List(*, _values, _axes, 0, _rows, 0, " "));
  for (_i = 0; _i < _rank; _i++) _axes = List(_axes, if_error(_summary(_record, _i, _limit), 0));
  _error = 0;
  if (_count == 0) _error = if_error(_summary(_record, -2, _limit), 0);
  _end = 0;
  if (_count > 0) _end = if_error(ft_float(execute("GetSegmentLimits(`_source, _count - 1)")), 0);
  return (List(*, _values, _axes, _error, _rows, _end, if_error(data(help_of(_record)), " ")));
}

fun _add(in _path, in _usage) {
  _status = TreeAddNode(_path, _nid, _usage);
  return ([_status, _nid]);
}
1
"""

OPEN = "TreeOpen($, $, 1)"
CLOSE = "TreeClose($, $)"
CURRENT_SHOT = "TreeGetCurrentShot($)"
ENTER = "_enter(_tree, _shot)"
"""Comes before each call, as a node's expression may open another tree or set a time context."""

STATE = "_state()"
TAGS = "_tags()"
ATTRIBUTES = "_attributes($)"
DESCRIBE = "_describe($, _limit)"
READ = "_read($, $, $)"
SEGMENT_ROWS = "size(_read($, $, 0))"
RANGE = "make_range($, $, $)"
INDICES = "$"

OPEN_TO_WRITE = "TreeOpen($, $)"
CREATE = "TreeOpenNew($, $)"
ADD_NODE = "_add($, $)"
ADD_TAG = "TreeAddTag($, $)"
WRITE = "TreeWrite()"
QUIT = "TreeQuit($, $)"
DELETE = "TreeDeletePulseFile($)"
PUT = "TreePut($, $, $)"
STORED = "`SerializeIn($)"
"""The expression that `PUT` stores. Unpacked any sooner, a reference would become its values."""
PUT_ATTRIBUTE = "SetExtendedAttribute($, $, SerializeIn($))"
PUT_SEGMENT = "MakeSegment($, $, $, `SerializeIn($), SerializeIn($), -1, $)"
PUT_ROWS = "MakeSegment($, $, $, build_range($, $), SerializeIn($), -1, $)"
PUT_SEGMENT_UNITS = "SetSegmentScale($, build_with_units($VALUE, `SerializeIn($)))"


def cut(subscripts: list[str]) -> str:
    """Reads a box, given as one `RANGE` or `INDICES` an axis, the fastest first.

    It subscripts the bare array, because a signal's subscripts are times and can go wrong.
    """
    return f"{READ}[{', '.join(subscripts)}]"


def definitions() -> str:
    """What a connection evaluates first."""
    return _private(re.sub(r"<\w+>", lambda name: _PIECES[name[0]], _FUNCTIONS))


def batch(calls: list[str]) -> str:
    """The serialised list of the calls' results. Its first arguments hold for them all."""
    shared = "_tree = $; _shot = $; _limit = $"
    return _private(f"SerializeOut(`({shared}; List(*, {', '.join(calls)});))")


def _private(text: str) -> str:
    """Renames the variables, as a node's expression runs among them and sets its own."""
    return re.sub(r"\b_", "_fl_", text)


def in_tree(call: str) -> str:
    return f"({ENTER}, {call})"


def in_new_tree(call: str) -> str:
    """Fails rather than write elsewhere: `mdsip -m` can share open trees among its clients."""
    return f"(_check(_tree, _shot), {call})"


def or_zero(call: str) -> str:
    return f"if_error({call}, 0)"
