-- Turns a new Lua state into the sandbox, runs one function of one script in it, and returns the outcome as text.
-- The state is thrown away afterwards, so a script may change its globals and libraries as it likes. Everything
-- used here is first copied to a local, where the script cannot reach it.

local order, host, source, function_name, arguments, argument_count, seed = ...

local MAX_STRING, MAX_DEPTH, MAX_VALUES, MAX_TEXT = 1000000, 200, 250000, 4 * 2 ^ 20

local error, next, pcall, select, type, unpack = error, next, pcall, select, type, unpack
local tonumber, plain_tostring = tonumber, tostring
local byte, find, format, gsub = string.byte, string.find, string.format, string.gsub
local concat, abs, huge = table.concat, math.abs, math.huge

-- Numbers. C prints 14 digits; Karmada's Lua prints as many as it takes to read the number back.

local function shortest(number)
  for decimals = 0, 16 do
    local text = format("%." .. decimals .. "e", number)
    if tonumber(text) == number then
      local plain = abs(number) >= 1e-4 and abs(number) < 1e6
      return plain and format("%." .. decimals + 1 .. "g", number) or text
    end
  end
end

local function number_text(number)
  if number ~= number then return "NaN" end
  if abs(number) == huge then return number > 0 and "+Inf" or "-Inf" end
  if number % 1 == 0 and abs(number) < 2 ^ 63 then return number == 0 and "0" or format("%.0f", number) end
  return shortest(number)
end

local function text_if_number(value)
  return type(value) == "number" and number_text(value) or value
end

local function to_text(value)
  return plain_tostring(text_if_number(value))
end

-- `..` offers no hook for numbers, so the script arrives with each `a .. b` rewritten to `a .. joint .. b`.
-- That joins from the right: the joint first takes b, and then meets a.
local joint, right_operand = {}, nil
setmetatable(joint, {
  __concat = function(left, right)
    if left == joint then
      right_operand = right
      return joint
    end
    left, right = text_if_number(left), text_if_number(right_operand)
    local wrong = type(left) ~= "string" and type(left) or type(right) ~= "string" and type(right)
    if wrong then error("attempt to concatenate a " .. wrong .. " value", 2) end
    return left .. right
  end,
})

-- Lua to JSON. An empty table is written as a list.

local function escape(character)
  return format("\\u%04x", byte(character))
end

local function to_json(root, root_name)
  local parts, count, values, size = {}, 0, 0, 0
  local open, keys = {}, {}

  local function refuse(depth, problem)
    local path = root_name
    for level = 1, depth < 20 and depth or 20 do
      local key = keys[level]
      path = path .. (type(key) == "number" and "[" .. key .. "]" or "." .. key)
    end
    error(path .. " " .. problem, 0)
  end

  local function put(text)
    count, size = count + 1, size + #text
    if size > MAX_TEXT then refuse(0, "is larger than 4 MiB as JSON") end
    parts[count] = text
  end

  local function quoted(text)
    return '"' .. (find(text, '[%c"\\]') and gsub(text, '[%c"\\]', escape) or text) .. '"'
  end

  local function list_length(value, depth)
    local strings, others = 0, 0
    for key in next, value do
      if type(key) == "string" then strings = strings + 1 else others = others + 1 end
    end
    if strings > 0 and others > 0 then refuse(depth, "mixes string keys with others") end
    for index = 1, others do
      if value[index] == nil then refuse(depth, "has keys that are neither strings nor 1 to n") end
    end
    return strings == 0 and others
  end

  local write

  local function write_table(value, depth)
    if open[value] then refuse(depth, "contains itself") end
    if depth >= MAX_DEPTH then refuse(depth, "is nested more than " .. MAX_DEPTH .. " deep") end
    open[value] = true
    local length = list_length(value, depth)
    if length then
      put("[")
      for index = 1, length do
        if index > 1 then put(",") end
        keys[depth + 1] = index
        write(value[index], depth + 1)
      end
      put("]")
    else
      local separator = "{"
      for key, member in next, value do
        put(separator .. quoted(key) .. ":")
        separator, keys[depth + 1] = ",", key
        write(member, depth + 1)
      end
      put("}")
    end
    open[value] = nil
  end

  function write(value, depth)
    values = values + 1
    if values > MAX_VALUES then refuse(0, "has more than " .. MAX_VALUES .. " values") end
    local kind = type(value)
    if kind == "string" then
      put(quoted(value))
    elseif kind == "table" then
      write_table(value, depth)
    elseif kind == "number" then
      if value ~= value or abs(value) == huge then refuse(depth, "is not a finite number") end
      put(abs(value) < 2 ^ 53 and number_text(value) or shortest(value))
    elseif kind == "boolean" or kind == "nil" then
      put(value == nil and "null" or plain_tostring(value))
    else
      refuse(depth, "is a " .. kind .. ", which JSON cannot hold")
    end
  end

  write(root, 0)
  return concat(parts)
end

-- The libraries.

local function unsupported(name)
  return function() error(name .. " is not supported in an interpreter script", 2) end
end

local function limited(name, call)
  return function(subject, ...)
    subject = text_if_number(subject)
    local pattern = ...
    if type(subject) == "string" and #subject > MAX_STRING or type(pattern) == "string" and #pattern > MAX_STRING then
      error("string." .. name .. " takes no string of more than " .. MAX_STRING .. " bytes", 2)
    end
    return call(subject, ...)
  end
end

-- As in Karmada, %s and %v take a value of any type.
local function format_any(pattern, ...)
  local values, index = {...}, 0
  pattern = gsub(pattern, "%%([-+ #%d.]*)(.)", function(flags, verb)
    if verb == "%" then return end
    index = index + 1
    if verb == "s" or verb == "v" then
      values[index] = to_text(values[index])
      return "%" .. flags .. "s"
    end
  end)
  return format(pattern, unpack(values, 1, select("#", ...)))
end

-- `string` is changed in place, since every string value has it as its methods.
string.format = format_any
for name in string.gmatch("byte find format gfind gmatch lower match reverse sub upper", "%a+") do
  string[name] = limited(name, string[name] or string.gmatch)
end
string.dump, string.gsub, string.rep = unsupported("string.dump"), unsupported("string.gsub"), unsupported("string.rep")

function table.concat(list, separator, first, last)
  if type(list) ~= "table" then error("bad argument #1 to 'concat' (table expected, got " .. type(list) .. ")", 2) end
  local texts = {}
  for key, value in next, list do texts[key] = text_if_number(value) end
  return concat(texts, text_if_number(separator), first, last or #list)
end

-- C's generator belongs to the process, so it would carry one script's seed over to the next.
math.randomseed(seed)

local function host_function(name)
  return function(...)
    local values, texts = {...}, {}
    for index = 1, select("#", ...) do texts[index] = to_json(values[index], "argument " .. index) end
    -- Should Python raise, its exception is a Python object and must stop here.
    local returned, reply = pcall(host, name, "[" .. concat(texts, ",") .. "]")
    if not returned then error("kube." .. name .. " failed", 2) end
    if reply.error then error("kube." .. name .. ": " .. reply.error, 2) end
    return order.adopt_json(reply.value)
  end
end

local function load_kube()
  local kube = order.adopt({})
  for _, name in next, {"resourceAdd", "getResourceQuantity", "getPodDependencies", "accuratePodRequirements"} do
    kube[name] = host_function(name)
  end
  return kube
end

local package = {loaded = {}, preload = {kube = load_kube}, loadlib = unsupported("package.loadlib")}

local function require(name)
  if package.loaded[name] == nil then
    local load = package.preload[name] or error("module " .. to_text(name) .. " not found", 2)
    package.loaded[name] = load(name) or true
  end
  return package.loaded[name]
end

local globals = {
  _VERSION = _VERSION, assert = assert, error = error, ipairs = ipairs, next = order.next, pairs = order.pairs,
  pcall = pcall, print = function() end, require = require, select = select, tonumber = tonumber, tostring = to_text,
  type = type, unpack = unpack, xpcall = xpcall,
}
local libraries = {
  _G = globals, math = math, os = {date = os.date, time = os.time}, package = package, string = string, table = table,
}
for name, library in next, libraries do
  globals[name], package.loaded[name] = library, library
end
for _, name in next, {
  "collectgarbage", "dofile", "getfenv", "getmetatable", "load", "loadfile", "loadstring", "module", "newproxy",
  "rawequal", "rawget", "rawset", "setfenv", "setmetatable",
} do
  globals[name] = unsupported(name)
end

-- The call.

local succeeded, outcome = pcall(function()
  -- With this in front, on the same line, the source is never taken for bytecode.
  local chunk, problem = loadstring("local __joint__, __table__ = ...; " .. source, "=script")
  if not chunk then error(problem, 0) end
  setfenv(chunk, order.adopt(globals))(joint, order.construct)
  local entry = globals[function_name]
  if type(entry) ~= "function" then error("the script has no function " .. function_name, 0) end
  local result = entry(unpack(order.adopt_json(arguments), 1, argument_count))
  if type(result) ~= "table" then error(function_name .. " must return a table, not " .. type(result), 0) end
  return to_json(result, "result")
end)
return succeeded, to_text(outcome)
