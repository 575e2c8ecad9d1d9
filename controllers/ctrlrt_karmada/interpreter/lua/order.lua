-- Gives tables the order of gopher-lua, which is Karmada's Lua: first the indexes (whole numbers from 1), ascending,
-- and then the other keys in the order in which they first got a value. A deleted key keeps its place.
--
-- C's Lua records no such order, so it is kept beside each table. A metatable, which scripts can neither see nor
-- replace, reports each new key.

local error, next, select, type = error, next, select, type
local getmetatable, rawset, setmetatable = getmetatable, rawset, setmetatable
local floor, insert, remove, sort = math.floor, table.insert, table.remove, table.sort

local INDEX_LIMIT = 2 ^ 26 -- gopher-lua takes larger numbers for ordinary keys.
local FEW_KEYS = 8 -- A map of positions for every small table would double the memory that a script needs.

local keys_of = setmetatable({}, {__mode = "k"})
local indexes_of = setmetatable({}, {__mode = "k"}) -- Made when first needed, and dropped when an index is added.

local function is_index(key)
  return type(key) == "number" and key >= 1 and key < INDEX_LIMIT and key % 1 == 0
end

local function position(keys, key)
  if #keys <= FEW_KEYS then
    for at = 1, #keys do
      if keys[at] == key then return at end
    end
    return nil
  end
  if not keys.positions then
    keys.positions = {}
    for at = 1, #keys do keys.positions[keys[at]] = at end
  end
  return keys.positions[key]
end

local tracked = {}

function tracked.__newindex(subject, key, value)
  if value == nil then return end
  rawset(subject, key, value)
  local keys = keys_of[subject]
  if is_index(key) then
    indexes_of[subject] = nil
  elseif not keys then
    keys_of[subject] = {key}
  elseif not position(keys, key) then
    keys[#keys + 1] = key
    if keys.positions then keys.positions[key] = #keys end
  end
end

-- Starts to track a table that the script did not build. Karmada fills those from Go maps, in a random order.
-- Here their names are sorted, so that the same input always gives the same result.
local function adopt(subject)
  if getmetatable(subject) then return subject end
  local names, others = {}, {}
  for key in next, subject do
    if type(key) == "string" then
      names[#names + 1] = key
    elseif not is_index(key) then
      others[#others + 1] = key
    end
  end
  sort(names)
  for at = 1, #others do names[#names + 1] = others[at] end
  if #names > 0 then keys_of[subject] = names end
  return setmetatable(subject, tracked)
end

local function adopt_json(value)
  if type(value) == "table" then
    for _, member in next, adopt(value) do adopt_json(member) end
  end
  return value
end

-- Every constructor arrives as a call of this, with the key of its nth keyed field at 1 - 2n and the value at -2n.
local function construct(fields, keyed)
  if keyed == 0 then return setmetatable(fields, tracked) end
  local result = setmetatable({}, tracked)
  for n = 1, keyed do
    local key = fields[1 - 2 * n]
    if key == nil or key ~= key then error("table index is " .. (key == nil and "nil" or "NaN"), 2) end
    result[key] = fields[-2 * n]
  end
  for index, value in next, fields do
    if index > 0 then result[index] = value end
  end
  return result
end

local function index_after(subject, index)
  local indexes = indexes_of[subject]
  if not indexes then
    indexes = {}
    for key in next, subject do
      if is_index(key) then indexes[#indexes + 1] = key end
    end
    sort(indexes)
    indexes_of[subject] = indexes
  end
  local low, high = 1, #indexes + 1
  while low < high do
    local middle = floor((low + high) / 2)
    if indexes[middle] > index then high = middle else low = middle + 1 end
  end
  for at = low, #indexes do
    if subject[indexes[at]] ~= nil then return indexes[at] end
  end
end

local function check_table(name, subject)
  if type(subject) ~= "table" then
    error("bad argument #1 to '" .. name .. "' (table expected, got " .. type(subject) .. ")", 3)
  end
end

local function ordered_next(subject, key)
  check_table("next", subject)
  local keys, at = keys_of[adopt(subject)], 0
  if key == nil or is_index(key) then
    local index = (key or 0) + 1
    if subject[index] == nil or index == INDEX_LIMIT then index = index_after(subject, index) end
    if index then return index, subject[index] end
  else
    at = keys and position(keys, key) or error("invalid key to 'next'", 2)
  end
  for later = at + 1, keys and #keys or 0 do
    local value = subject[keys[later]]
    if value ~= nil then return keys[later], value end
  end
  return nil
end

local function ordered_pairs(subject)
  check_table("pairs", subject)
  return ordered_next, subject, nil
end

-- These two move elements without telling the metatable.

function table.insert(list, ...)
  check_table("insert", list)
  indexes_of[list] = nil
  local at, value = ...
  if select("#", ...) == 2 and type(at) == "number" and not is_index(at) then
    list[at] = value
  else
    insert(list, ...)
  end
end

function table.remove(list, ...)
  check_table("remove", list)
  indexes_of[list] = nil
  return remove(list, ...)
end

return {adopt = adopt, adopt_json = adopt_json, construct = construct, next = ordered_next, pairs = ordered_pairs}
