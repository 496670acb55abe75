-- Tidies what pandoc makes of the notebooks.

-- The README lies one folder above the notebooks.
if not quarto.doc.is_format("html:js") then
  return {{
    Link = function(link)
      if link.target:match("^%a+:") or link.target:match("^#") then return end
      link.target = "nbs/" .. link.target:gsub("^/(.*)%.html#api%-.*", "%1.ipynb")
      return link
    end,
    Image = function(image) return pandoc.Image(image.attributes["fig-alt"] or image.caption, image.src) end,
  }}
end

-- Without a maths font, browsers drop the combining dots that MathML uses for derivatives.
function Math(math)
  math.text = math.text:gsub("\\dot(%A)", "\\overset{\\mathbf{.}}%1"):gsub("\\ddot(%A)", "\\overset{\\mathbf{..}}%1")
  return math
end

local function unbroken(content) return pandoc.Span(content, {class = "number"}) end

-- A line would otherwise break inside 1e-08, and between a number and its unit.
function Inlines(inlines)
  for i, this in ipairs(inlines) do
    local before, after = inlines[i - 1], inlines[i + 1]
    if this.t == "Space" and before and after and after.t == "Str" then
      local unit = after.text:gsub("[.,;:)]+$", "")
      local sign = unit == "%" or unit == "±" or unit:match("^[mn]?s$") or unit == "µs" or unit:match("^[kMGm][BV]$")
      if sign and pandoc.utils.stringify(before):match("%d$") then inlines[i] = pandoc.Str("\u{a0}") end
    elseif this.t == "Str" and this.text:match("%de%-%d") then
      inlines[i] = unbroken(this)
    end
  end
  return inlines
end

-- Columns are as wide as their contents, and a short cell of figures stays on one line.
function Table(table)
  table.colspecs = table.colspecs:map(function(spec) return {spec[1]} end)
  return table:walk({
    Plain = function(cell)
      local text = pandoc.utils.stringify(cell)
      if #text <= 16 and text:match("%d") and not text:match("%a%a%a") then return pandoc.Plain(unbroken(cell.content)) end
    end,
  })
end
